"""Time and peak memory against rows, features and order, on synthetic data."""
