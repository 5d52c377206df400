"""Comparison of keys and kinds, and suggestions for mistyped ones."""

import difflib
from collections.abc import Collection, Iterable


def normalize_key(name: str) -> str:
    """Return the form in which names are compared: letter case, and - against _, make no difference."""
    return name.strip().lower().replace("-", "_")


def find_name(name: str, known_names: Iterable[str]) -> str | None:
    """Return the known name that equals `name` after normalization, or None."""
    normalized = normalize_key(name)
    return next((known for known in known_names if normalize_key(known) == normalized), None)


def format_suggestion(name: str, known_names: Collection[str]) -> str:
    """Return the end of an error message about a mistyped name."""
    spellings = {normalize_key(known): known for known in known_names}
    matches = difflib.get_close_matches(normalize_key(name[:80]), spellings, n=1)
    if matches:
        return f"did you mean {spellings[matches[0]]!r}?"
    return f"expected one of: {', '.join(known_names)}"
