"""Analyses of a fit or an explanation. docs/analyses.md has the definitions."""
