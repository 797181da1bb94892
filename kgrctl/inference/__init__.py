"""From a model's scores to answers, and to figures that say how far to trust them."""
