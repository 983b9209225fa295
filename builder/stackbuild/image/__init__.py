"""Turn a lock into OCI layers, and keep the images."""
