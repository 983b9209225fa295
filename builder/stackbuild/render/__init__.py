"""Turn a lock into files that build the stack without stackbuild."""
