"""The paper's benchmark: every method on every data set and seed."""
