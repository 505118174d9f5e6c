"""Run jobs, and write and verify the provenance record of each result."""
