"""STRIDE on models other than forests."""
