"""After a rebuild, the recipe's packages win over what pip put in the stack's home."""

import pytest
from installer import install
from installer.destinations import SchemeDictionaryDestination
from installer.sources import WheelFile

from support.machine import BASE
from support.packages import conda, wheel
from support.tools import posix_only

SITE = "lib/python3.8/site-packages"


def user_base(lab):
    return lab.store.stack_folder("paper") / "home/.local"


def pip_install(lab, *packages):
    base = user_base(lab)
    scheme = {"purelib": base / SITE, "scripts": base / "bin", "data": base}
    paths = {name: str(path) for name, path in scheme.items()}
    for package in packages:
        with WheelFile.open(package.write(lab.folder / "wheels")) as source:
            install(
                source, SchemeDictionaryDestination(paths, "/opt/stack/bin/python", "posix"), {}
            )


def names_in(folder):
    return {path.name for path in folder.iterdir()}


@pytest.mark.parametrize("how", ["build", "import"])
def test_what_hides_a_package_of_the_image_is_set_aside(machine, how):
    lab = machine()
    six = wheel("six", "0.9", {"six/__init__.py": "old", "six-0.9.data/scripts/six": "#!python"})
    fork = wheel("fork", "1.0", {"tensorflow.py": ""})
    pip_install(lab, six, fork, wheel("arrays", "0.1"), wheel("own", "1.0", {"own.py": ""}))
    (user_base(lab) / "bin/mine").touch()

    builder = lab if how == "build" else machine()
    builder.build("paper", BASE + "pip: [six==1.0]\nconda: [arrays]\n")
    if how == "import":
        lab.receive(builder, "paper")
    assert "arrays 0.1, fork 1.0, six 0.9" in lab.said
    assert names_in(user_base(lab) / SITE) == {"own.py", "own-1.0.dist-info"}
    assert names_in(user_base(lab) / "bin") == {"mine"}
    (aside,) = (lab.store.stack_folder("paper") / "set-aside").iterdir()
    assert (aside / SITE / "six/__init__.py").read_text() == "old"

    pip_install(lab, six)
    lab("sbom", "paper")
    assert (user_base(lab) / SITE / "six/__init__.py").exists()


@posix_only
def test_an_editable_install_is_unlinked_and_no_file_outside_the_home_moves(machine):
    lab = machine()
    pip_install(lab, wheel("arrays", "0.1"))
    site, outside = user_base(lab) / SITE, lab.folder / "thesis/notes.txt"
    lab.write({"thesis/notes.txt": "mine"})
    (site / "linked").symlink_to(outside.parent)
    with (site / "arrays-0.1.dist-info/RECORD").open("a") as record:
        record.write(f"{outside},,\nlinked/notes.txt,,\n")
    (site / "six.egg-link").write_text("/work/six\n.")
    (site / "easy-install.pth").write_text("/work/six\n/work/other\n")
    lab.build("paper", BASE + "pip: [six]\nconda: [arrays]\n")
    assert names_in(site) == {"linked", "easy-install.pth"}
    assert (site / "easy-install.pth").read_text() == "/work/other\n"
    assert outside.read_text() == "mine"


def test_another_python_names_the_packages_that_no_longer_apply(machine, mirror):
    lab = machine()
    mirror.add(conda("python", "3.9.20"))
    pip_install(lab, wheel("own", "1.0", {"own.py": "", "own-1.0.data/scripts/own": "#!python"}))
    lab.build("paper", BASE.replace("3.8", "3.9"))
    assert "Python 3.8 no longer applies: own 1.0" in lab.said
    assert not names_in(user_base(lab) / "bin")
    lab.build("paper")
    assert "no longer applies" not in lab.said
    lab.build("paper", BASE)
    assert (user_base(lab) / SITE / "own.py").exists()
    assert names_in(user_base(lab) / "bin") == {"own"}
