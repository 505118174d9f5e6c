"""What a scikit-learn pipeline adds to the time of explaining its tree model."""
