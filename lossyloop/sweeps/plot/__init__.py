"""The plot of a sweep: curves over one key, or heat maps over two, with the theoretical limits."""
