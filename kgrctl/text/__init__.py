"""What entities are called: their text as vectors, and the links that it makes between them."""
