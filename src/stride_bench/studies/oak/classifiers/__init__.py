"""The classifiers that the study compares: one module each, with `make_classifier`."""
