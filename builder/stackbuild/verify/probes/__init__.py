"""The smoke test's code that runs inside a stack: Python 3.6, with no stackbuild imports."""
