"""Locked, smoke-tested deep-learning stacks from short recipes.

The command line and its JSON are the interface. From Python, `stackbuild.__version__` and
`stackbuild.cli.main` are public; every other name is internal.
"""

__version__ = "0.1.0"
__all__ = ["__version__"]
