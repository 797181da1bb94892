"""Commands that make no artifact of their own, or that drive several stages."""
