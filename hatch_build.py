"""Saves the catalogue's summary while a wheel or an editable install is built."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class ListingHook(BuildHookInterface):
    def initialize(self, version, build_data):
        # An empty home and no variables, so that the builder's settings stay out of the wheel.
        env = {name: value for name, value in os.environ.items() if "STACKBUILD_" not in name}
        # The current folder would not do as the import path, as PYTHONSAFEPATH may be set.
        paths = filter(None, [str(Path(self.root, "builder")), env.get("PYTHONPATH")])
        with tempfile.TemporaryDirectory() as home:
            subprocess.run(
                [sys.executable, "-B", "-m", "stackbuild.recipe.listing"],
                env=env | {"STACKBUILD_HOME": home, "PYTHONPATH": os.pathsep.join(paths)},
                check=True,
            )
        build_data["artifacts"].append("builder/stackbuild/recipe/listing.json")
