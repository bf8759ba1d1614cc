"""Graphs as plain data: no driver is needed to build or read one."""
