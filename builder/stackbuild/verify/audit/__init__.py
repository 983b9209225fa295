"""The audit: what a stack's binaries ask for and which GPUs they serve, without running them."""
