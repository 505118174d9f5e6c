"""How long each call of a model review takes."""
