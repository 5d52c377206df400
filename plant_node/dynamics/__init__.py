"""The kinds of plant dynamics."""
