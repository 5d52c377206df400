"""Compatibility with release 0.1.0, which these tests run beside the working tree."""
