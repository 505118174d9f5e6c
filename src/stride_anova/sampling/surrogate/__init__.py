"""A small neural network that approximates the model, as a control variate for the sampler."""
