"""Monte Carlo sweeps over combinations of scenario values."""
