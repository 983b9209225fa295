"""Updates of a distro that has the real Debian base, and a few files for a stack."""

import random

import pytest

from stackbuild.progress import Reporter
from stackbuild.ship.wsl import places
from stackbuild.ship.wsl.marker import marker_from_json
from stackbuild.ship.wsl.update import UPDATE_COMMAND, update_to
from support.distro import Distro, exported, needs_distro, stack_of
from support.packages import Symlink

pytestmark = [pytest.mark.real, needs_distro]

SITE = "lib/python3.8/site-packages"
CUDA = {
    "opt/stack/lib/libcudnn.so.8.1": random.Random(0).randbytes(500_000),
    "opt/stack/lib/libcudnn.so.8": Symlink("libcudnn.so.8.1"),
    "opt/stack/bin/shared": b"the lower layer's",
    "opt/stack/lib/same.py": b"",
}


def packages(name):
    return {
        "opt/stack/lib/changed.py": name.encode(),
        "opt/stack/bin/shared": name.encode(),
        f"opt/stack/bin/{name}": b"",
        f"opt/stack/{SITE}/numpy-1.0.dist-info/METADATA": b"",
        f"usr/local/bin/{name}": Symlink(f"/opt/stack/bin/{name}"),
    }


class Scene:
    def __init__(self, store, base, root):
        self.store, self.base = store, base
        # Beneath the stack and not in it, which saves reading it for each update.
        Distro.install(root, [store.blob_path(base.digest).read_bytes()])
        self.distro = Distro.install(root, [exported(store, self.stack("old"))])

    def stack(self, name, *beneath, **lock_fields):
        return stack_of(self.store, *beneath, CUDA, packages(name), name=name, **lock_fields)

    @property
    def marker(self):
        return marker_from_json((self.distro / places.MARKER).read_text())

    def stream(self, image):
        return b"".join(update_to(self.store, image, self.marker, Reporter()).chunks)

    def apply(self, stream, **options):
        return self.distro.run(*UPDATE_COMMAND, uid=0, stdin=stream, **options)

    def assert_is(self, image):
        name, distro = image.name, self.distro
        assert self.marker.digest == image.digest
        assert {path.name for path in (distro / "/opt/stack/bin").iterdir()} == {name, "shared"}
        assert distro.output(f"cat /opt/stack/bin/shared /usr/local/bin/{name}") == name
        library = (distro / "/opt/stack/lib/libcudnn.so.8").read_bytes()
        assert library == CUDA["opt/stack/lib/libcudnn.so.8.1"]
        assert list((distro / "/opt").glob(".*")) == []


@pytest.fixture
def scene(debian, tmp_path):
    return Scene(*debian, tmp_path / "root")


def test_the_stack_changes_and_what_is_the_users_stays(scene):
    distro, new = scene.distro, scene.stack("new", scene.base)
    distro.output(f"cd; echo work > thesis; mkdir -p .local/{SITE}/numpy-2.dist-info")
    distro.output(
        "echo friend:x:1001:1001::/:/bin/sh >> /etc/passwd; echo >> /var/lib/dpkg/status\n"
        f"cd /opt/stack; echo mine > notes; mkdir {SITE}/Py_YAML-6.dist-info\n"
        f"touch {SITE}/Py_YAML-6.dist-info/METADATA",
        uid=0,
    )
    theirs = ("/etc/passwd", "/var/lib/dpkg/status", f"{places.HOME}/thesis")
    before = [(distro / path).read_bytes() for path in theirs]

    stream = scene.stream(new)
    done = scene.apply(stream)

    assert (done.returncode, done.stderr) == (0, "")
    assert len(stream) < 100_000
    scene.assert_is(new)
    assert [(distro / path).read_bytes() for path in theirs] == before
    assert not (distro / "/usr/local/bin/old").is_symlink()
    (aside,) = (distro / "/opt").glob("stack-set-aside-*")
    assert {path.name for path in aside.rglob("*") if path.is_file()} == {"notes", "METADATA"}
    for words in (aside.name, "pip install py-yaml\n", "stay: numpy", "pip uninstall numpy"):
        assert words in done.stdout

    done = scene.apply(scene.stream(scene.stack("newer", python="3.9")))
    assert "python3.9 does not see what pip put in" in done.stdout
    assert list((distro / "/opt").glob("stack-set-aside-*")) == [aside]


def test_bytecode_is_kept_for_unchanged_files_and_the_compiler_gets_the_rest(scene, tmp_path):
    scene.distro.output(
        "cd /opt/stack/lib; mkdir __pycache__; touch __pycache__/same.cpython-38.pyc "
        "__pycache__/changed.cpython-38.pyc",
        uid=0,
    )
    (xargs := tmp_path / "xargs").touch(0o755)
    xargs.write_text('#!/bin/sh\ncase $* in *compileall*) cat >/tmp/asked;; *) real "$@";; esac')
    (scene.distro / "/usr/bin/real").hardlink_to(scene.distro / "/usr/bin/xargs")
    stream = scene.stream(scene.stack("new"))
    assert scene.apply(stream, mounts={"/usr/bin/xargs": xargs}).returncode == 0
    assert (scene.distro / "/tmp/asked").read_text() == "/opt/stack/lib/changed.py\0"
    assert [path.name for path in (scene.distro / "/opt").iterdir()] == ["stack"]


def test_it_can_be_stopped_at_each_rename_and_then_run_for_any_stack(scene, tmp_path):
    distro, old = scene.distro, scene.stack("old")
    assert scene.apply(scene.stream(scene.stack("new"))[:-2000]).returncode != 0
    scene.assert_is(old)

    (distro / "/usr/bin/real-mv").hardlink_to(distro / "/usr/bin/mv")
    (failing := tmp_path / "mv").touch(0o755)
    for stop in range(1, 5):
        failing.write_text(
            f'#!/bin/sh\necho >> /tmp/{stop}; [ $(wc -l < /tmp/{stop}) != {stop} ] && real-mv "$@"'
        )
        stream = scene.stream(scene.stack(f"lost{stop}"))
        assert scene.apply(stream, mounts={"/usr/bin/mv": failing}).returncode != 0
        assert scene.marker.digest == (old.digest if stop == 1 else "")
        stream = scene.stream(old)
        assert (scene.apply(stream).stderr, len(stream) < 100_000) == ("", True)
        scene.assert_is(old)
    assert [path.name for path in (distro / "/opt").iterdir()] == ["stack"]


def test_a_file_that_was_changed_is_sent_again_by_the_next_run(scene):
    new = scene.stack("new")
    scene.distro.output("echo patched > /opt/stack/lib/libcudnn.so.8.1", uid=0)
    refused = scene.apply(scene.stream(new))
    assert refused.returncode == 1
    assert "libcudnn.so.8.1 was changed" in refused.stderr
    assert scene.apply(scene.stream(new)).returncode == 0
    scene.assert_is(new)
    (kept,) = (scene.distro / "/opt").glob("stack-set-aside-*/lib/*")
    assert kept.read_text() == "patched\n"


def test_apt_gets_only_what_is_missing_and_its_failure_leaves_the_old_stack(scene, tmp_path):
    old, new = scene.stack("old"), scene.stack("new", apt=("sudo", "libgl1"))
    (apt := tmp_path / "apt-get").touch(0o755)
    mounts = {"/usr/bin/apt-get": apt, "/usr/bin/dpkg": scene.distro / "/usr/bin/true"}
    apt.write_text("#!/bin/sh\necho Could not resolve; exit 100")
    refused = scene.apply(stream := scene.stream(new), mounts=mounts)
    assert "Could not resolve\napt could not install libgl1." in refused.stderr
    scene.assert_is(old)

    apt.write_text('#!/bin/sh\necho "$@" > /tmp/asked')
    assert scene.apply(stream, mounts=mounts).returncode == 0
    assert (scene.distro / "/tmp/asked").read_text().endswith(" -- libgl1\n")
    scene.assert_is(new)
