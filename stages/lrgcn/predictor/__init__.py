"""The predictor: a backbone that embeds queries and entities, and the losses on its scores."""
