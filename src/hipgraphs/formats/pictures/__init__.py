"""Graphs and verdicts as SVG and DOT."""
