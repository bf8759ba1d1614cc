"""A file for each kind of node."""
