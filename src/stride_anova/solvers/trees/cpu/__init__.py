"""Attributions and components of an ensemble on the CPU."""
