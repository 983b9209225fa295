"""Scripts that run inside a stack."""
