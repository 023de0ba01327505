"""File and memory utilities."""
