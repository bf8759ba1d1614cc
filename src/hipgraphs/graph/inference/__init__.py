"""The edges that follow from what nodes read and write."""
