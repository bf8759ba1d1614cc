"""Buffers, views, ranges of bytes, and other libraries' arrays."""
