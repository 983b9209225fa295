"""Gives editors JupyterLab, a kernel or an interpreter for a stack, leaving its image as it is."""
