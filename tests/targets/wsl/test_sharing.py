from pathlib import PurePosixPath, PureWindowsPath

import pytest

from stackbuild.base.errors import InputError, StackbuildError
from stackbuild.targets.wsl.runtime import plan_folders
from stackbuild.targets.wsl.sharing import DistroPath, path_in_distro, to_linux_path


def place(text):
    return to_linux_path(PureWindowsPath(text))


@pytest.mark.parametrize(
    ("typed", "volume", "path"),
    [
        (r"C:\Users\李 O'Neil\论文 & $x", "C:", "/mnt/c/Users/李 O'Neil/论文 & $x"),
        ("d:/Data/", "D:", "/mnt/d/Data"),
        ("E:\\", "E:", "/mnt/e"),
        (r"\\?\C:\very\long", "C:", "/mnt/c/very/long"),
        ("C:\\say \uf022hi\uf022\uf03a", "C:", '/mnt/c/say "hi":'),
        (r"\\Lab\课程 data\Week 1", r"\\Lab\课程 data", "/mnt/unc/lab/课程 data/Week 1"),
        (r"\\?\UNC\lab\share\x", r"\\lab\share", "/mnt/unc/lab/share/x"),
        (r"\\lab\share", r"\\lab\share", "/mnt/unc/lab/share"),
    ],
)
def test_drives_and_shares_lie_under_mnt(typed, volume, path):
    found = place(typed)
    assert (found.volume, str(found.path)) == (volume, path)
    assert found.path.is_relative_to(found.mount_point)


@pytest.mark.parametrize("server", ["wsl.localhost", "WSL$", r"?\UNC\wsl.localhost"])
def test_a_distros_share_is_its_root(server):
    expected = DistroPath("Ubuntu-24.04", PurePosixPath("/home/李/a b"))
    assert place(rf"\\{server}\Ubuntu-24.04\home\李\a b") == expected


@pytest.mark.parametrize("typed", [r"\\?\Volume{0a1b}\x", r"\\.\pipe\x", "C:data", r"\data"])
def test_other_paths_are_refused_by_name(typed):
    with pytest.raises(InputError, match="WSL cannot reach"):
        place(typed)


def test_each_volume_in_use_is_named_and_outer_mounts_come_first():
    binds = [(place(r"\\lab\sets\a"), "/data/a", False), (place(r"E:\b"), "/data", True)]
    plan = plan_folders(place(r"C:\work"), binds)
    assert plan["workdir"] == "/mnt/c/work"
    assert plan["volumes"] == {"/mnt/c": "C:", "/mnt/e": "E:", "/mnt/unc/lab/sets": r"\\lab\sets"}
    assert plan["binds"] == [("/mnt/e/b", "/data", True), ("/mnt/unc/lab/sets/a", "/data/a", False)]


def test_of_another_distro_only_what_it_has_put_in_mnt_wsl_is_in_reach():
    reachable = (r"\\wsl$\TF\home", r"\\wsl$\Ubuntu\mnt\wsl\set", r"C:\home")
    found = [str(path_in_distro(PureWindowsPath(text), "tf").path) for text in reachable]
    assert found == ["/home", "/mnt/wsl/set", "/mnt/c/home"]
    with pytest.raises(StackbuildError, match="tf cannot see /home, which is in the distro Ubuntu"):
        path_in_distro(PureWindowsPath(r"\\wsl$\Ubuntu\home"), "tf")
