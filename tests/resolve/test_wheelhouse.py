import re
import shutil
import subprocess
import tarfile
import zipfile
from dataclasses import replace

import pytest
from installer.sources import WheelFile

from stackbuild.base.errors import InputError, StackbuildError
from stackbuild.base.files import sha256_of
from stackbuild.resolve.pypi.git import GitSource
from stackbuild.resolve.pypi.wheels import repack, write_empty_wheel
from support import packages
from support.locking import versions
from support.packages import sdist, wheel

NATIVE = "cp38-cp38-linux_x86_64"
FAILS = "def build_wheel(*args, **options):\n    raise SystemExit('gcc is missing')\n"


def project(folder, version="1.0"):
    with tarfile.open(sdist("mine", version).write(folder.parent / "sdists")) as archive:
        folder.mkdir(exist_ok=True)
        for member in archive:
            (folder / member.name.partition("/")[2]).write_bytes(archive.extractfile(member).read())
    return folder


def test_an_sdist_is_built_once_and_dropped_when_no_longer_needed(lock, mirror):
    source = sdist("pure", depends=["six"])
    mirror.add(source, wheel("six"))
    first = lock("pip: [pure]")
    (built,) = (file for file in first.wheels if file.source == "local")
    assert built.origin == f"sdist pure-1.0.tar.gz sha256:{source.sha256}"
    assert sha256_of(lock.wheels_folder / built.filename) == built.sha256
    with WheelFile.open(lock.wheels_folder / built.filename) as opened:
        opened.validate_record()

    lock.notes.clear()
    assert lock("pip: [pure]", keep=[first]) == first
    assert built in lock("extends: demo.yaml", name="child", keep=[first]).wheels
    assert not lock.notes

    users = wheel("users").write(lock.wheels_folder)
    with pytest.raises(InputError):
        lock("pip: [nothing]", keep=[first])
    assert (lock.wheels_folder / built.filename).exists()
    lock(keep=[first])
    assert list(lock.wheels_folder.iterdir()) == [users]


def test_a_wheel_that_was_built_for_another_python_is_built_again(lock, mirror):
    mirror.add(sdist("pure"))
    first = lock("pip: [pure]")
    lock("pip: [pure]", keep=[replace(first, python="3.11")])
    assert lock.builder.built == ["pure", "pure"]


def test_an_sdist_that_an_older_wheel_replaces_is_never_built(lock, mirror):
    mirror.add(wheel("recent", "1"), sdist("recent", "2"), sdist("unrelated"))
    assert versions(lock("pip: [recent]").wheels)["recent"] == "1"
    assert not lock.builder.built


def test_the_solver_learns_an_sdists_needs_from_the_builder_alone(lock, mirror, tmp_path):
    """uv would run this backend on the host, as the sdist's own metadata cannot be trusted."""
    trace = tmp_path / "ran-on-the-host"
    mirror.add(sdist("pure", backend=f"open({str(trace)!r}, 'w')"), wheel("six"))

    class Elsewhere:
        def build(self, source, name, into, **options):
            return wheel("pure", depends=["six"]).write(into)

    lock.builder = Elsewhere()
    assert {"pure", "six"} <= versions(lock("pip: [pure]").wheels).keys()
    assert not trace.exists()


def test_an_sdist_whose_needs_conflict_gives_way_to_an_older_one(lock, mirror):
    mirror.add(sdist("pure", "1", depends=["array"]), sdist("pure", "2", depends=["array>=2"]))
    assert versions(lock("pip: [pure]").wheels)["pure"] == "1"


def test_a_given_wheel_may_need_a_source_package_by_its_address(lock, mirror, tmp_path):
    inner = sdist("inner", depends=["six"])
    mirror.add(inner, wheel("six"))
    outer = wheel("outer", depends=[f"inner @ {mirror.url}{mirror.path_of(inner)}"])
    locked = lock(f"pip: [./{outer.write(tmp_path).name}]")
    assert {"outer", "inner", "six"} <= versions(locked.wheels).keys()
    assert len(lock.builder.built) == 1


def test_a_recent_wheel_beats_an_sdist_and_an_ancient_one_does_not(lock, mirror):
    mirror.add(wheel("recent", "1"), sdist("recent", "2"), sdist("ancient", "2"))
    mirror.add(sdist("native", "2", backend=FAILS))
    mirror.add(wheel("ancient", "1"), wheel("native", "1", tag=NATIVE), uploaded="2015-01-01")
    found = versions(lock("pip: [recent, ancient, native]").wheels)
    assert (found["recent"], found["ancient"], found["native"]) == ("1", "2", "1")


@pytest.mark.parametrize("options", [{"backend": FAILS}, {"tag": NATIVE}], ids=["fails", "native"])
def test_an_sdist_that_does_not_build_points_to_conda(lock, mirror, options):
    mirror.add(sdist("native", **options))
    with pytest.raises(InputError, match="native has no wheel") as caught:
        lock("pip: [native]")
    assert "`conda:`" in caught.value.hint
    assert not lock.wheels_folder.exists()

    mirror.add(wheel("native", "2", tag=NATIVE), uploaded="2023-01-01")
    assert versions(lock("pip: [native]").wheels)["native"] == "2"


def test_paths_and_addresses_become_local_wheels(lock, mirror, tmp_path):
    given, remote = wheel("given", depends=["six"]), wheel("remote")
    mirror.add(wheel("six"), remote)
    given.write(tmp_path / "my wheels")
    sdist("packed").write(tmp_path)
    before = sorted(project(tmp_path / "mine").iterdir())
    locked = lock(
        f"pip:\n- ./my wheels/{given.filename}\n- ./packed-1.0.tar.gz\n- ./mine\n"
        f"- {mirror.url}{mirror.path_of(remote)}#sha256={remote.sha256}\n"
        f"- other @ {mirror.url}/other-1-py3-none-any.whl ; sys_platform == 'win32'\n"
    )
    local = {file.name: file for file in locked.wheels if file.source == "local"}
    assert sorted(local) == ["given", "mine", "packed", "remote"]
    assert (local["given"].sha256, local["remote"].sha256) == (given.sha256, remote.sha256)
    assert "six" in versions(locked.wheels)
    assert len(list(lock.wheels_folder.iterdir())) == len(local)
    assert sorted((tmp_path / "mine").iterdir()) == before


def test_a_wheel_with_the_wrong_hash_or_platform_is_refused(lock, mirror, tmp_path):
    remote, foreign = wheel("remote"), wheel("foreign", tag="cp38-cp38-win_amd64")
    mirror.add(remote)
    with pytest.raises(StackbuildError, match="or index says"):
        lock(f"pip:\n- {mirror.url}{mirror.path_of(remote)}#sha256={'0' * 64}")
    with pytest.raises(InputError, match=r"not for Python 3\.8"):
        lock(f"pip: [./{foreign.write(tmp_path).name}]")


@pytest.mark.skipif(not shutil.which("git"), reason="needs git")
def test_a_git_branch_is_locked_to_its_commit(lock, tmp_path):
    repository = tmp_path / "repository"
    repository.mkdir()

    def git(*arguments):
        command = ["git", "-c", "user.name=t", "-c", "user.email=t@example.org", *arguments]
        return subprocess.check_output(command, cwd=repository, text=True).strip()

    def commit(version):
        project(repository / "python", version)
        git("add", ".")
        git("commit", "-qm", version)
        return git("rev-parse", "HEAD")

    def mine(ref, **options):
        locked = lock(f"pip:\n- git+{repository.as_uri()}@{ref}#subdirectory=python", **options)
        return locked, locked.wheels[-1]

    git("init", "-q", "-b", "work")
    first_commit = commit("1.0")
    first, built = mine("work")
    assert re.fullmatch(rf"git repository@work#python from:\w+ commit:{first_commit}", built.origin)
    commit("2.0")
    git("checkout", "-q", "-b", "other", first_commit)
    assert mine("work", keep=[first])[1] == built
    unhashed = replace(built, origin=f"git repository@work#python commit:{first_commit}")
    assert mine("work", keep=[replace(first, wheels=(unhashed,))])[1] == built
    namesake = shutil.copytree(repository, tmp_path / "elsewhere" / "repository")
    moved = lock(f"pip:\n- git+{namesake.as_uri()}@work#subdirectory=python", keep=[first])
    assert versions(moved.wheels)["mine"] == "2.0"
    assert mine("work", keep=[replace(first, python="3.11")])[1] == built
    shutil.rmtree(lock.wheels_folder)
    assert mine("work", keep=[first])[1] == built
    assert mine("work")[1].version == "2.0"
    assert mine(first_commit[:10])[1].sha256 == built.sha256
    with pytest.raises(StackbuildError, match="Cannot check out repository@nowhere"):
        mine("nowhere")


@pytest.mark.skipif(not shutil.which("git"), reason="needs git")
def test_git_checks_text_out_as_on_linux(tmp_path, monkeypatch):
    (tmp_path / "config").write_bytes(b"[core]\nautocrlf = true\neol = crlf\n")
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(tmp_path / "config"))
    repository, checkout = tmp_path / "repository", tmp_path / "checkout"
    repository.mkdir()
    checkout.mkdir()
    (repository / ".gitattributes").write_bytes(b"* text=auto\n")
    (repository / "run.sh").write_bytes(b"#!/bin/sh\n")
    git = ["git", "-c", "user.name=t", "-c", "user.email=t@example.org"]
    for command in (["init", "-q"], ["add", "."], ["commit", "-qm", "first"]):
        subprocess.run([*git, *command], cwd=repository, check=True)
    GitSource.parse(f"git+{repository.as_uri()}").check_out(checkout)
    assert (checkout / "run.sh").read_bytes() == b"#!/bin/sh\n"


def test_a_build_reads_text_as_utf8_whatever_the_hosts_code_page(lock, mirror):
    tells = "import sys\nraise SystemExit(f'utf8_mode={sys.flags.utf8_mode}')\n"
    mirror.add(sdist("telling", backend=tells))
    with pytest.raises(InputError, match="utf8_mode=1"):
        lock("pip: [telling]")


def test_a_wheel_built_on_windows_is_repacked_to_the_same_bytes(tmp_path, monkeypatch):
    on_linux = wheel("pure").write(tmp_path / "linux")
    with zipfile.ZipFile(on_linux) as archive:
        crlf = archive.read("pure-1.0.dist-info/METADATA").replace(b"\n", b"\r\n")
    monkeypatch.setattr(packages, "_core_metadata", lambda *_: crlf)
    on_windows = wheel("pure").write(tmp_path / "windows")
    assert sha256_of(on_windows) != sha256_of(on_linux)
    for built in (on_linux, on_windows):
        repack(built, built.with_name("repacked"))
    assert sha256_of(on_windows.with_name("repacked")) == sha256_of(on_linux.with_name("repacked"))


def test_an_empty_wheel_is_a_valid_wheel(tmp_path):
    with WheelFile.open(write_empty_wheel(tmp_path, "a-b", "1+standin", ["c==1"])) as opened:
        opened.validate_record()
        assert "Requires-Dist: c==1\n" in opened.read_dist_info("METADATA")
