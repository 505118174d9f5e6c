"""The speed of the trees method against each library's built-in exact values."""
