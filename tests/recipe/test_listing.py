"""The catalogue's summary, which the wheel's build saves."""

import subprocess
import sys
from importlib.metadata import packages_distributions
from pathlib import Path

from packaging.requirements import Requirement

from stackbuild.base import toml

SAVE = """
import sys
before = set(sys.modules)
from stackbuild.recipe.listing import save_listing
save_listing()
print(*{name.partition(".")[0] for name in set(sys.modules) - before})
"""


def test_the_build_hook_declares_every_package_that_it_imports():
    project = toml.loads((Path(__file__).parents[2] / "pyproject.toml").read_text("utf-8"))
    hook = project["tool"]["hatch"]["build"]["targets"]["wheel"]["hooks"]["custom"]
    modules = subprocess.check_output([sys.executable, "-c", SAVE], text=True).split()
    owners = packages_distributions()
    imported = {name.lower() for module in modules for name in owners.get(module, ())}
    assert "pyyaml" in imported
    assert imported - {"stackbuild"} <= {Requirement(line).name for line in hook["dependencies"]}
