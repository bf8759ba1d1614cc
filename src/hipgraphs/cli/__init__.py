"""The `hipgraphs` command."""
