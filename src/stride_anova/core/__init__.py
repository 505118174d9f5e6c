"""The interfaces and records that solvers, the sampler, analyses and storage share."""
