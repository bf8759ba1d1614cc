"""Nodes, edges and parameters, as plain data."""
