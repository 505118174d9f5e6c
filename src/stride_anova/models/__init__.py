"""Wrap any supported model as one validated function from a table to outputs."""
