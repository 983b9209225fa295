"""A maintainers' kit that checks stackbuild's GPU code on a bare, offline machine."""
