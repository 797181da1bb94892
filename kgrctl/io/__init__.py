"""Read users' files as they are really saved, and write the files that they ask for."""
