"""Kernels, their signatures, and the bytes of their arguments."""
