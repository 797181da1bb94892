"""Read users' files of triples, as they are really saved."""
