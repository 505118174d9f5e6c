"""Utilities that every layer may import: formatting, threads, progress bars and integration."""
