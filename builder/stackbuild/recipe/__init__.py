"""Read and validate recipes, and find them in the catalogue."""
