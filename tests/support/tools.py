"""Marks for tests that need something of the machine."""

import shutil
import sys

import pytest

posix_only = pytest.mark.skipif(sys.platform == "win32", reason="needs symbolic links and modes")


def needs(*tools):
    missing = [tool for tool in tools if not shutil.which(tool)]
    return pytest.mark.skipif(bool(missing), reason=f"needs {', '.join(missing)}")
