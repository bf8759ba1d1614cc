"""Pure functions over whole graphs."""
