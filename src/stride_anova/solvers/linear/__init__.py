"""Exact decompositions of linear models, also behind column-wise pipeline steps."""
