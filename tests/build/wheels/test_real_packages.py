"""`stackbuild lock` builds real source packages on tf-2.8-cpu's Python 3.8, with real backends."""

import json
import os
import subprocess
import sys
import zipfile

import pytest

from support.builder import commit_and_tag, git
from support.running import runtime_or_skip
from support.tools import needs

pytestmark = [pytest.mark.real, needs("git")]


def _pyproject(requires, backend, rest):
    text = f'[build-system]\nrequires = {json.dumps(requires)}\nbuild-backend = "{backend}"\n{rest}'
    return {"pyproject.toml": text}


def _table(name):
    return f'[project]\nname = "{name}"\nversion = "1.0"\ndescription = "A demo"\n'


NOSY_SETUP = """\
import os, sys, setuptools

with open("nosy.py", "w") as module:
    module.write(repr([os.environ.get("MY_TOKEN"), os.path.exists({file!r})]))
needs = ["toml"] if sys.version_info < (3, 9) else []
setuptools.setup(name="nosy", version="1.0", py_modules=["nosy"], install_requires=needs)
"""
SCM_SETUP = """\
import setuptools

setuptools.setup(
    name="tagged",
    use_scm_version={"root": ".."},
    setup_requires=["setuptools_scm"],
    py_modules=["tagged"],
)
"""
# As versioneer does, this carries on with a wrong version if git fails.
DESCRIBING_SETUP = """\
import subprocess, setuptools

status, tag = subprocess.getstatusoutput("git describe --tags --dirty=+dirty")
setuptools.setup(name="described", version="0.1" if status else tag, py_modules=["described"])
"""
PROJECTS = {
    "flitted": _pyproject(["flit_core>=3.2"], "flit_core.buildapi", _table("flitted")),
    "hatched": _pyproject(["hatchling"], "hatchling.build", _table("hatched")),
    "poem": _pyproject(
        ["poetry-core"],
        "poetry.core.masonry.api",
        '[tool.poetry]\nname = "poem"\nversion = "1.0"\ndescription = ""\nauthors = []',
    ),
    "tabled": {"pyproject.toml": _table("tabled")},
    "described": {"setup.py": DESCRIBING_SETUP, ".gitattributes": "*.bin filter=lfs", "a.bin": "1"},
}


def _write(folder, files):
    folder.mkdir(parents=True)
    for path, text in {f"{folder.name}.py": "# A module.\n", **files}.items():
        (folder / path).write_text(text)


@pytest.fixture(scope="module")
def wheels(real_stack, tmp_path_factory):
    """Locks one recipe that has all the packages, and returns the built wheels by name."""
    runtime_or_skip("sandbox", real_stack)
    folder = tmp_path_factory.mktemp("paper")
    nosy = {"setup.py": NOSY_SETUP.format(file=str(folder / "paper.yaml"))}
    for name, files in {**PROJECTS, "nosy": nosy}.items():
        _write(folder / name, files)
    commit_and_tag(folder / "described", "v2.5")
    # Git LFS leaves other content than git has, and so does a checkout on Windows.
    (folder / "described/a.bin").write_text("The weights")
    (folder / "described/described.py").unlink()
    git(folder / "described", "-c", "core.autocrlf=true", "checkout", "described.py")
    _write(folder / "repository/tagged", {"setup.py": SCM_SETUP})
    commit_and_tag(folder / "repository", "v3.1")
    pip = [
        *(f"./{name}" for name in (*PROJECTS, "nosy")),
        f"tagged @ git+{(folder / 'repository').as_uri()}#subdirectory=tagged",
        "albumentations==0.4.3",
        "termcolor==1.1.0",
    ]
    (folder / "paper.yaml").write_text(json.dumps({"extends": "tf-2.8-cpu", "pip": pip}))
    subprocess.run(
        [sys.executable, "-m", "stackbuild", "lock", "paper.yaml"],
        cwd=folder,
        env=os.environ | {"STACKBUILD_HOME": str(real_stack.settings.home), "MY_TOKEN": "hunter2"},
        stdin=subprocess.DEVNULL,
        check=True,
    )
    return {path.name.partition("-")[0]: path for path in folder.glob("paper.wheels/*.whl")}


def test_each_package_gets_its_own_name_and_version(wheels):
    expected = dict.fromkeys(("flitted", "hatched", "poem", "tabled"), "1.0")
    expected |= {"albumentations": "0.4.3", "termcolor": "1.1.0"}
    expected |= {"tagged": "3.1", "described": "2.5"}
    assert {name: wheels[name].name.split("-")[1] for name in expected} == expected


def test_a_setup_script_finds_neither_variables_nor_files_of_the_user(wheels):
    assert zipfile.ZipFile(wheels["nosy"]).read("nosy.py") == b"[None, False]"


def test_dependencies_are_those_for_the_stacks_python(wheels):
    lock = json.loads((wheels["nosy"].parents[1] / "paper.lock.json").read_text())
    assert "toml" in {file["name"] for file in lock["wheels"]}
