"""The variances of an ensemble's components."""
