"""Gaussian processes with Orthogonal Additive Kernels, against GPJax and other classifiers."""
