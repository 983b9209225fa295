"""Lets the isolated builds of `pip install` import the stack's packages, as a last resort.

An extension's setup.py imports the framework, and must get the very build that it will run with.
In a stack that has nvcc this is the module _stackbuild_pip, which a .pth file imports.
"""

import os
import sys
from importlib.machinery import PathFinder


class StackFinder:
    @staticmethod
    def find_spec(name: str, path: object = None, target: object = None) -> object:
        return None if path else PathFinder.find_spec(name, [os.path.dirname(__file__)])


if "pip-build-env-" in os.environ.get("PYTHONPATH", ""):
    sys.meta_path.append(StackFinder)  # type: ignore[arg-type]
