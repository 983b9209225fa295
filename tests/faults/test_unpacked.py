"""Unpacked files that a power cut or another program has damaged."""

import os
import shutil
import subprocess
import sys
from contextlib import contextmanager

import pytest

from stackbuild.base.errors import StackbuildError
from stackbuild.rootfs.unpack import hold_root, unpack_root
from support.running import derived_image, runtime_or_skip
from support.tools import needs

MODULE = "opt/stack/lib/python3.8/this.py"


def emptied(path):
    """As a power cut leaves it, with its time unchanged."""
    before = path.stat()
    path.write_bytes(b"")
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def overwritten(path):
    path.write_bytes(bytes(path.stat().st_size))


def made_a_folder(path):
    path.unlink()
    path.mkdir()


def contents(folder):
    return {x.relative_to(folder): x.read_bytes() for x in folder.rglob("*") if x.is_file()}


def drop_inventories(home):
    """Leaves the store as the first release did."""
    for inventory in home.glob("*/*.files"):
        inventory.unlink()


def root_in(project):
    return unpack_root(project.store, project.store.get("tiny").layers)


@pytest.mark.parametrize("is_old", [False, True])
@pytest.mark.parametrize("damage", [emptied, overwritten, made_a_folder, os.unlink])
def test_a_build_mends_the_unpacked_files(built, damage, is_old):
    whole = contents(root := root_in(built))
    if is_old:
        drop_inventories(built.home)
    damage(root / MODULE)
    built.mirror.requests.clear()
    built.builds_as_usual()
    assert contents(root) == whole
    assert not built.mirror.requests


@pytest.mark.parametrize("is_old", [False, True])
def test_starting_a_stack_mends_it_and_keeps_it_held(built, is_old):
    layers = built.store.get("tiny").layers
    root, _running = hold_root(built.store, layers)
    whole = contents(root)
    if is_old:
        drop_inventories(built.home)
    emptied(root / max(whole, key=lambda name: len(whole[name])))  # Every sample has the biggest.
    assert contents(hold_root(built.store, layers)[0]) == whole
    built.run("prune", "--json")
    assert contents(root) == whole


def test_no_bytecode_is_compiled_from_a_damaged_file(built):
    (source,) = built.store.unpacked.glob(f"*/{MODULE}")
    emptied(source)
    for record in built.store.layer_records.iterdir():
        if "__pycache__" in record.read_text():
            record.unlink()
    built.builds_as_usual()


def test_a_blank_format_file_is_written_again(built):
    emptied(built.home / "format")
    built.builds_as_usual()
    assert (built.home / "format").read_text() == "1\n"


def test_a_side_folder_is_mended_and_keeps_what_was_added(built):
    def made():
        return built.store.ensure_folder(folder, lambda draft: (draft / "a.py").write_text("A = 1"))

    folder = built.home / "jupyter/side"
    emptied(made() / "a.py")
    (folder / "a.pyc").write_text("added")
    assert sorted(contents(made()).values()) == [b"A = 1", b"added"]


def test_an_old_side_folder_still_serves_without_the_network(built):
    def fail(draft):
        raise StackbuildError("network", "Cannot reach it.", "")

    (folder := built.home / "jupyter/side").mkdir(parents=True)
    assert built.store.ensure_folder(folder, fail) == folder


def test_prune_deletes_an_inventory_with_its_folder(built):
    root_in(built)
    built.run("prune", "--json")
    assert not list(built.home.glob("*/*.files"))


@pytest.mark.parametrize("command", [("test",), ("run", "grep", "-q", "whole", "/opt/a")])
def test_a_test_or_a_failed_run_checks_every_file(real_stack, cli, command):
    with derived_image(real_stack, {"/opt/a": b"whole"}) as image:
        root = runtime_or_skip("sandbox", real_stack, image).root
        emptied(root / "opt/a")
        cli(command[0], image.name, *command[1:], home=real_stack.settings.home)
        assert (root / "opt/a").read_bytes() == b"whole"


@contextmanager
def mounted(image, folder):
    folder.mkdir(exist_ok=True)
    if (
        ran := subprocess.run(["mount", "-o", "loop", image, folder], capture_output=True)
    ).returncode:
        pytest.skip(f"cannot mount a disk image: {ran.stderr.decode().strip()}")
    try:
        yield
    finally:
        subprocess.run(["umount", folder], check=True)


@needs("mkfs.ext4", "mount")
def test_a_stack_is_whole_on_a_disk_that_lost_power(project, tmp_path):
    """A copy of a mounted disk holds only what had been written to it."""
    disk, copy = tmp_path / "disk", tmp_path / "copy"
    subprocess.run(["mkfs.ext4", "-q", "-b4096", disk, "32M"], check=True, capture_output=True)
    with mounted(disk, project.home):
        build = [sys.executable, "-m", "stackbuild", *project.build_arguments]
        subprocess.run(build, env=os.environ | project.env, cwd=project.folder, check=True)
        whole = contents(root := root_in(project)), contents(project.store.layout)
        shutil.copyfile(disk, copy)
    with mounted(copy, project.home):
        assert (contents(root), contents(project.store.layout)) == whole
