"""Verdicts, differences and nodes in words."""
