"""Other libraries' kernels as launches of our own."""
