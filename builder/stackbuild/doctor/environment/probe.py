"""Runs in the environment under examination, on Python 3.6 and later.

    probe.py ANSWER describe MODULE...
    probe.py ANSWER import MODULE SECONDS

The answer goes to a file, as start-up code and frameworks print what they like.
"""

import faulthandler
import importlib.util
import json
import os
import platform
import sys
from typing import Any, Dict, List


def describe(modules: List[str]) -> Dict[str, Any]:
    """Describes this Python and locates the modules, without importing them."""
    specs = (importlib.util.find_spec(module) for module in modules)
    return {
        "prefix": sys.prefix,
        "base_prefix": sys.base_prefix,
        "path": sys.path,
        "library_path": os.environ.get("PATH" if os.name == "nt" else "LD_LIBRARY_PATH", ""),
        # What an uninstaller leaves behind is a folder with no __init__.py.
        "modules": {
            s.name: os.path.dirname(s.origin) for s in specs if s and s.has_location and s.origin
        },
        "markers": {
            "os_name": os.name,
            "sys_platform": sys.platform,
            "platform_system": platform.system(),
            "platform_machine": platform.machine(),
            "python_version": "{}.{}".format(*sys.version_info),
            "python_full_version": "{}.{}.{}".format(*sys.version_info),
        },
    }


def count_gpus(name: str, module: Any) -> int:
    """Counts the GPUs without running a kernel, which could start half an hour of JIT."""
    if name == "torch":
        return int(module.cuda.is_available() and module.cuda.device_count())
    if name == "jax":
        return sum(device.platform != "cpu" for device in module.devices())
    return len(module.config.experimental.list_physical_devices("GPU"))


def write(answer: Dict[str, Any]) -> None:
    with open(sys.argv[1], "w", encoding="utf-8") as file:
        json.dump(answer, file)


def try_import(name: str, seconds: str) -> None:
    faulthandler.enable()
    faulthandler.dump_traceback_later(float(seconds))  # Shows where it hangs.
    __import__(name)
    write({"gpus": None})
    module = sys.modules[name]
    # ONNX Runtime, and TensorFlow before 1.14, tell only by running something.
    if name in ("torch", "jax") or hasattr(getattr(module, "config", None), "experimental"):
        write({"gpus": count_gpus(name, module)})


if __name__ == "__main__":
    # The files beside this one would hide the environment's modules of the same names.
    here = os.path.dirname(os.path.realpath(__file__))
    sys.path[:] = [folder for folder in sys.path if os.path.realpath(folder) != here]
    if sys.argv[2] == "describe":
        write(describe(sys.argv[3:]))
    else:
        try_import(*sys.argv[3:])
