"""The peak memory of one cell's jobs, on synthetic rows of YearPredictionMSD's full shape."""
