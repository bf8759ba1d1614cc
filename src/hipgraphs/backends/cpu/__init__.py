"""Runs graphs on the host, from the same kernel source as the GPUs."""
