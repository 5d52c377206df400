"""Numbers in the error messages about a plant."""

from node_core.batch_math import Array


def format_vector(values: Array) -> str:
    """Return a vector for an error message, as a list that a scenario accepts."""
    return "[" + ", ".join(f"{value + 0.0:.6g}" for value in values) + "]"
