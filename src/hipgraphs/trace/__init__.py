"""Watching another process. native/trace is the part that runs inside it."""
