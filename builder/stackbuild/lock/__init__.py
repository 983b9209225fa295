"""The lock, and a resolver for each source of packages."""
