"""Devices, streams and executables."""
