"""A requirement's --hash options bind the lock."""

import pytest

from stackbuild.base.errors import InputError
from stackbuild.model.lock_json import write_lock
from stackbuild.recipe.read import read_recipe
from stackbuild.resolve.lock_status import is_locked
from support.locking import conda_python
from support.packages import sdist, wheel

PURE, NATIVE = wheel("six"), wheel("six", tag="cp38-cp38-manylinux1_x86_64")
WRONG = f"--hash=sha256:{'0' * 64}"


@pytest.fixture
def lock_file(lock, mirror, tmp_path):
    mirror.add(PURE, NATIVE)

    def run(text, pip="-r file.txt", **options):
        (tmp_path / "file.txt").write_text(text, encoding="utf-8")
        return lock(f"pip: [{pip}]", **options)

    return run


def test_the_file_with_the_given_hash_is_locked(lock_file):
    assert NATIVE.locked() in lock_file("six==1.0").wheels
    assert (
        PURE.locked() in lock_file(f"six==1.0 \\\n {WRONG} \\\n --hash sha256:{PURE.sha256}").wheels
    )


@pytest.mark.parametrize("pip", ["-r file.txt", "six, -c file.txt", f"'six==1.0 {WRONG}'"])
def test_a_wrong_hash_fails_the_lock(lock_file, pip):
    with pytest.raises(InputError, match="No file of six") as caught:
        lock_file(f"six==1.0 {WRONG}", pip)
    assert caught.value.code == "hash-mismatch"


def test_sdists_and_local_files_are_held_to_their_hashes(lock_file, mirror, tmp_path):
    source, given = sdist("pure"), wheel("given")
    mirror.add(source)
    for line, package in (("pure==1.0", source), (f"./{given.write(tmp_path).name}", given)):
        locked = lock_file(f"{line} --hash=sha256:{package.sha256}")
        assert package.name in [file.name for file in locked.wheels]
        with pytest.raises(InputError, match="No file of"):
            lock_file(f"{line} {WRONG}")


def test_a_hash_is_not_ignored_because_conda_supplies_the_package(lock_file, mirror):
    mirror.add(conda_python("six", "1.0"))
    with pytest.raises(InputError, match="does not take it from a package index"):
        lock_file(f"six==1.0 --hash=sha256:{PURE.sha256}", conda=("python 3.8.*", "six"))


def test_a_hash_for_another_system_is_not_checked(lock_file):
    assert lock_file(f"six==1.0 ; sys_platform == 'win32' {WRONG}").version == "2.0"


def test_a_hash_that_cannot_be_checked_is_refused(lock_file):
    with pytest.raises(InputError, match=r"line 1: none of its --hash options is a sha256"):
        lock_file("six==1.0 --hash=md5:00")


def test_a_lock_is_stale_only_if_it_breaks_a_hash(lock_file, tmp_path):
    write_lock(tmp_path / "demo.lock.json", lock_file("six==1.0"))
    for option, expected in ((f"--hash=sha256:{NATIVE.sha256}", True), (WRONG, False)):
        (tmp_path / "file.txt").write_text(f"six==1.0 {option}", encoding="utf-8")
        assert is_locked(read_recipe(tmp_path / "demo.yaml")) == expected
