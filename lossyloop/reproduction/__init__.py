"""The experiments of the two papers, with each published claim beside its result."""
