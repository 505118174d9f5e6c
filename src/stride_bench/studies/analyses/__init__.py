"""The analyses' run times, and their accuracy on a function with known components."""
