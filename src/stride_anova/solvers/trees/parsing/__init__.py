"""Convert a library's trees to ensembles, and a table to the columns that they split on."""
