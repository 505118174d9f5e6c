"""The algorithms that decompose a model."""
