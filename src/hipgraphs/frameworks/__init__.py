"""`graphed`: a function of an array library as a graph. Only the adapters know the libraries."""
