"""STRIDE's Algorithm 1: a regression on products of orthonormal univariate basis functions.

`solver` converts a model and a table to arrays, and `fit.fit_expansions` runs the steps in order.
"""
