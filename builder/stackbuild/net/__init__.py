"""Finds mirrors and proxies, and downloads files from them."""
