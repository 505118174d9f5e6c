"""The benchmark that the Snakemake rules call."""
