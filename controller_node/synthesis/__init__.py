"""Controller design from a linear model. Every gain is the K of u = −Kx."""
