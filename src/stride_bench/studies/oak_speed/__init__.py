"""OAK's fit time: compared with GPJax, and on wide and long tables."""
