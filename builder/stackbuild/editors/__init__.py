"""JupyterLab, kernels and interpreter paths for a stack. None of it changes the image."""
