"""Starts ipykernel on the stack's Python, 3.6 or later. Takes a folder, then ipykernel's options.

Only this process sees the folder's packages. So `!pip install` judges what is missing as it does
under `stackbuild run`, and what it installs works there too.
"""

import ctypes
import os
import runpy
import signal
import site
import sys
from pathlib import Path

PR_SET_PDEATHSIG = 1

if __name__ == "__main__":
    # Python looks for this folder only as it starts, and would miss a first `%pip install`.
    if not Path(site.getusersitepackages()).is_dir():
        Path(site.getusersitepackages()).mkdir(parents=True, exist_ok=True)
        os.execv(sys.executable, [sys.executable, *sys.argv])
    # If its parent is killed, a kernel must not stay and hold the GPU's memory.
    ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
    # Jupyter interrupts a whole process group. In stackbuild's, the kernel would get it twice.
    if os.getpgrp() != os.getpid():
        os.setpgrp()
    del sys.path[0]
    site.addsitedir(sys.argv.pop(1))
    runpy.run_module("ipykernel_launcher", run_name="__main__", alter_sys=True)
