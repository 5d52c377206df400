"""Loss and delay from recordings of real networks."""
