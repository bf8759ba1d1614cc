"""Graphs as files, pictures and networkx objects."""
