"""One package has a link or a file at a path where another has a folder."""

import io
import os
import random
import subprocess
import tarfile
from dataclasses import replace

import pytest

from stackbuild.base.errors import StackbuildError
from stackbuild.build.assemble import Assembler
from stackbuild.build.packages import plan
from stackbuild.net.downloads import Downloads
from stackbuild.rootfs.unpack import unpack_root
from stackbuild.targets.wsl.filesystem.distro import distro_chunks
from support.locks import lock_of
from support.packages import HardLink, Symlink, conda, deb, wheel
from support.tools import needs, posix_only

pytestmark = posix_only

BULK = random.Random(0).randbytes(20_000)
ACCOUNTS = {f"usr/share/base-passwd/{name}.master": "" for name in ("passwd", "group")}
LINK = {"lib64": Symlink("lib"), "lib/first": "first"}
FOLDER = {"lib64/sub/second": "second"}


@pytest.fixture(autouse=True)
def small_packages_count_as_big(monkeypatch):
    monkeypatch.setattr(plan, "OWN_LAYER_SIZE", len(BULK))


def big(name, files, **options):
    return conda(name, files=files | {f"share/{name}": BULK}, **options)


def texts(folder, *paths):
    return [(folder / path).read_text() for path in paths]


def assert_both_paths_have_both_files(root):
    paths = [f"{top}/{name}" for top in ("lib", "lib64") for name in ("first", "sub/second")]
    assert texts(root / "opt/stack", *paths) == ["first", "second"] * 2


@pytest.mark.parametrize("order", [1, -1], ids=["link first", "folder first"])
@pytest.mark.parametrize("with_folder", [conda, big])
@pytest.mark.parametrize("with_link", [conda, big])
def test_conda_files_go_through_the_link(site, mirror, with_link, with_folder, order):
    packages = [with_link("a", files=LINK), with_folder("b", files=FOLDER, extension=".tar.bz2")]
    image = site.assemble(lock_of(mirror, *packages[::order]), unpack=True)
    assert_both_paths_have_both_files(unpack_root(site.store, image.layers))
    assert site.warnings == []


@needs("umoci", "tar")
def test_umoci_and_the_distro_have_a_wheels_files_behind_a_link(site, mirror, tmp_path):
    data = wheel("b", files={"b-1.0.data/data/lib64/sub/second": "second"})
    base = [deb("mount", files=ACCOUNTS)]
    image = site.assemble(lock_of(mirror, conda("a", files=LINK), data, base=base))

    rootless = ["--rootless"] if os.getuid() else []
    unpack = ["umoci", "unpack", *rootless, "--image", f"{site.store.layout}:tiny", tmp_path / "b"]
    subprocess.run(unpack, check=True)
    assert_both_paths_have_both_files(tmp_path / "b/rootfs")
    distro = b"".join(distro_chunks(site.store, image, site))
    subprocess.run(["tar", "-xz", "-C", tmp_path, "opt"], input=distro, check=True)
    assert_both_paths_have_both_files(tmp_path)
    with tarfile.open(fileobj=io.BytesIO(distro)) as tar:
        assert tar.getmember("opt/stack/lib64").linkname == "lib"


def test_a_chain_of_links_is_followed_and_the_later_package_still_wins(site, mirror):
    moved = {"lib64/sub/both": "b", "lib64/sub/own": "own", "bin/twin": HardLink("lib64/sub/own")}
    links = {"lib64": Symlink("lib"), "lib/sub": Symlink("../share/deep"), "share/deep/both": "a"}
    image = site.assemble(lock_of(mirror, conda("a", files=links), big("b", moved)))
    prefix = unpack_root(site.store, image.layers) / "opt/stack"
    assert texts(prefix, "share/deep/both", "lib64/sub/own", "bin/twin") == ["b", "own", "own"]
    assert site.warnings == [
        "a (conda) and b (conda) both hold /opt/stack/share/deep/both; b (conda) wins."
    ]


def test_a_link_in_a_pulled_images_layer_gives_the_same_digest(site, new_site, mirror):
    parent = lock_of(mirror, big("a", LINK))
    child = replace(
        parent, name="child", conda=(*parent.conda, *mirror.add(conda("b", "1", FOLDER)))
    )
    lender = site.assemble(parent)
    (site.settings.cache / "downloads" / parent.conda[0].sha256).unlink()
    assembler = Assembler(site.store, Downloads(site.settings, mirror.mirrors, site), site)
    image = assembler.image(child, reuse_from=[lender])
    assert_both_paths_have_both_files(unpack_root(site.store, image.layers))
    assert image.digest == new_site().assemble(child).digest


@pytest.mark.parametrize("make", [conda, big])
@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize(
    ("entry", "kind"), [("text", "a file"), (Symlink("/etc"), "a link to /etc")]
)
def test_a_file_or_a_link_out_of_the_prefix_is_refused(site, mirror, entry, kind, order, make):
    packages = [make("a", files={"lib64": entry}), conda("b", files=FOLDER)]
    with pytest.raises(StackbuildError) as refusal:
        site.assemble(lock_of(mirror, *packages[::order]))
    assert refusal.value.message.startswith(
        f"/opt/stack/lib64 is {kind} in a (conda) and a folder in b (conda)"
    )
    assert site.store.names() == []


def test_links_in_a_loop_are_refused(site, mirror):
    loop = conda("a", files={"lib64": Symlink("other"), "other": Symlink("lib64")})
    with pytest.raises(StackbuildError, match="loop"):
        site.assemble(lock_of(mirror, loop, conda("b", files=FOLDER)))


@pytest.mark.parametrize("files", [{"etc": Symlink("share")}, {"pip.conf/file": ""}])
def test_stackbuilds_own_files_hide_no_packages(site, mirror, files):
    with pytest.raises(StackbuildError, match="in stackbuild"):
        site.assemble(lock_of(mirror, conda("a", files=files)))


@needs("dpkg")
@pytest.mark.parametrize("in_base", [0, 1, 2])
@pytest.mark.parametrize("order", [1, -1], ids=["link first", "folder first"])
def test_debian_packages_unpack_as_with_dpkg(site, mirror, tmp_path, order, in_base):
    with_link = deb("aa", files={"srv/x/link": Symlink("real"), "srv/x/real/first": "first"})
    packages = [with_link, deb("bb", files={"srv/x/link/second": "second"})][::order]
    base = [deb("base-files"), *packages[:in_base]]
    image = site.assemble(lock_of(mirror, *packages[in_base:], base=base))

    theirs = tmp_path / "root"
    (theirs / "var/lib/dpkg").mkdir(parents=True)
    options = [f"--root={theirs}", f"--log={tmp_path}/log", "--force-not-root,bad-path"]
    subprocess.run(
        ["dpkg", *options, "--unpack", *(x.write(tmp_path) for x in packages)], check=True
    )
    ours = unpack_root(site.store, image.layers)
    subprocess.run(["diff", "-r", "--no-dereference", theirs / "srv", ours / "srv"], check=True)
    assert texts(ours / "srv/x", "real/first", "link/second") == ["first", "second"]


@pytest.mark.parametrize("order", [1, -1])
def test_a_debian_file_and_a_folder_at_one_path_are_refused(site, mirror, order):
    lower, upper = [deb("aa", files={"srv/x": ""}), deb("bb", files={"srv/x/y": ""})][::order]
    with pytest.raises(StackbuildError, match="/srv/x"):
        site.assemble(lock_of(mirror, upper, base=[lower]))
