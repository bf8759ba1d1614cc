"""What a driver will answer to an executable-graph update, and whether the result will be right."""
