"""Rules that a person can read: mined from a graph, and applied to its queries."""
