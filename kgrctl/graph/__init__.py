"""A graph as tensors: the dataset, its adjacency, and what a query reaches in it."""
