"""Runs commands in the distro that `stackbuild wsl install` made of a stack."""
