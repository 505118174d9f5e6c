"""The latency of common calls, on a small and a large synthetic table."""
