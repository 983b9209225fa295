"""Installs programs that Debian lacks from conda-forge, with the micromamba that locks pin.

Usage: python .ci/conda_tools.py PREFIX PACKAGE...
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from stackbuild.base.progress import Reporter
from stackbuild.base.settings import load_settings
from stackbuild.model.lock_json import read_lock
from stackbuild.net.downloads import Downloads
from stackbuild.net.mirrors import load_mirrors
from stackbuild.recipe.read import find_recipe

prefix, *packages = sys.argv[1:]
mirrors = load_mirrors()
lock = read_lock(find_recipe("tf-2.8-cpu").lock_path)
archive = Downloads(load_settings(), mirrors, Reporter()).get(lock.micromamba)
with tempfile.TemporaryDirectory() as folder:
    subprocess.run(["tar", "-xf", archive, "-C", folder, "bin/micromamba"], check=True)
    verb = "install" if Path(prefix, "conda-meta").exists() else "create"
    create = [f"{folder}/bin/micromamba", verb, "--quiet", "--yes", "--prefix", prefix]
    channel = ["--override-channels", "--channel", mirrors.conda[0]]
    env = os.environ | {"MAMBA_ROOT_PREFIX": folder}
    subprocess.run([*create, *channel, *packages], env=env, check=True)
