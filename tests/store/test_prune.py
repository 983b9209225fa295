"""images and prune, on a store that has gathered some of everything."""

import json
import os
import subprocess
import sys
import time

import pytest

from stackbuild.base.holds import temporary_folder
from stackbuild.base.progress import Reporter
from stackbuild.base.settings import load_settings
from stackbuild.build.assemble import Assembler
from stackbuild.cli import main
from stackbuild.editors.lab import lab_key
from stackbuild.net.downloads import Downloads
from stackbuild.rootfs.unpack import hold_root, unpack_root
from stackbuild.runtime.launch import plan_launch
from stackbuild.runtime.protocol import RunRequest
from stackbuild.store.store import Store
from stackbuild.targets.docker.runtime import Docker
from support.locks import lock_of
from support.packages import wheel
from support.tools import needs, posix_only

HASH, KEY, SCRATCH = "a" * 64, "a" * 16, f".{'a' * 32}.tmp"


@pytest.fixture
def store(tmp_path, monkeypatch):
    (tmp_path / "tmp").mkdir()
    monkeypatch.setenv("STACKBUILD_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("TMPDIR", str(tmp_path / "tmp"))
    monkeypatch.setattr("tempfile.tempdir", None)
    return Store(load_settings())


@pytest.fixture
def build(store, mirror):
    def built(name):
        lock = lock_of(mirror, wheel(name, files={"data": name * 20_000}), name=name)
        downloads = Downloads(load_settings(), mirror.mirrors, Reporter())
        return Assembler(store, downloads, Reporter()).image(lock)

    return built


@pytest.fixture
def ask(store, capsys):
    def answer(*args):
        assert main([*args, "--json"]) == 0
        return json.loads(capsys.readouterr().out)

    return answer


def put(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(bytes(5000))
    return [folder / name for name in names]


def du(*paths):
    total = subprocess.check_output(["du", "-sck", *paths], text=True).splitlines()[-1]
    return int(total.split()[0]) * 1024


@needs("du")
@pytest.mark.skipif(sys.platform != "linux", reason="compares with the blocks that GNU du counts")
def test_the_figures_agree_with_du(store, build, ask):
    def in_use():
        return du(*(x for top in (store.blobs, store.unpacked, store.roots) for x in top.iterdir()))

    unpack_root(store, build("one").layers)
    alone = in_use()
    unpack_root(store, build("two").layers)
    both = in_use()
    one, two = ask("images")
    assert (one["disk"], two["frees"]) == (alone, both - alone)
    assert one["shared"] == two["shared"] == two["disk"] - two["frees"] > 0

    foreseen = ask("prune", "--dry-run")
    assert in_use() == both
    assert ask("prune") == foreseen | {"dry_run": False}
    assert foreseen["freed"] == {"unpacked": both - in_use()}


def test_prune_frees_what_is_cheap_and_all_frees_the_rest(store, build, ask):
    image = build("mine")
    lock, home = store.lock_of(image), store.home
    cheap = put(
        home,
        *(f"{folder}/{HASH}/file" for folder in ("unpacked", "roots", "sandboxes")),
        *(f"images/blobs/sha256/{HASH}", f"layers/{HASH}.json", f"unpacked/carried-{HASH}/file"),
        *(f"jupyter/{KEY}/file", f"stacks/mine/kernels/{KEY}/file", f"stacks/gone/kernels/{KEY}/x"),
        *(f"{folder}/{SCRATCH}" for folder in ("images", "jupyter", "cache/repodata")),
        *(f"arriving/{HASH}", f"cache/unfinished/{'b' * 64}"),
    )
    for abandoned in cheap[-2:]:
        os.utime(abandoned, (time.time() - 31 * 86400,) * 2)
    dear = put(
        home,
        *(f"cache/{folder}/{HASH}" for folder in ("downloads", "unfinished", "repodata", "debian")),
        *(f"cache/conda-python/{HASH}.json", f"cache/conda-solved/{HASH}", "cache/uv/file"),
        *("cache/cuda-jit/index", f"jupyter/{lab_key()}/file"),
    )
    lasting = put(
        home,
        *(
            f"stacks/mine/kernels/{store.kernel_path('mine', lock).name}/file",
            f"sandboxes/{store.sandbox_path(lock.sandbox).name}/file",
        ),
        *("stacks/mine/home/thesis", f"stacks/gone/home/{SCRATCH}", "locks/mine.lock.json"),
        *("distros/mine.json", "jupyter/notes/week-1", "layers/conv.py", "cache/downloads/a.zip"),
    )

    pruned = ask("prune")
    assert list(pruned["freed"]) == ["scratch", "unused", "outdated"]
    assert list(pruned["kept"]) == ["downloads", "unfinished", "indexes", "jupyter", "jit"]
    assert [path for path in (*cheap, *dear, *lasting) if path.exists()] == [*dear, *lasting]
    assert ask("prune", "--all")["freed"] == pruned["kept"]
    assert [path for path in (*dear, *lasting) if path.exists()] == lasting
    assert store.lock_of(store.get("mine")) == lock


def test_an_unfinished_pull_keeps_its_finished_layers(store, build, ask):
    made = build("gone").layers[0]
    store.remove("gone")
    pulled = put(store.home, f"images/blobs/sha256/{HASH}", f"arriving/{'b' * 64}")
    ask("prune")
    assert all(path.exists() for path in pulled)
    assert not store.has_blob(made.descriptor)
    ask("prune", "--all")
    assert not any(path.exists() for path in pulled)


@posix_only
def test_what_runs_or_is_open_in_an_editor_stays_unpacked(store, build, ask):
    running, _hold = hold_root(store, build("running").layers)
    edited, idle = (unpack_root(store, build(name).layers) for name in ("edited", "idle"))
    (store.stack_folder("edited") / "editor").mkdir(parents=True)
    (store.stack_folder("edited") / "editor/lib").symlink_to(edited)
    ask("prune", "--all")
    assert (running.exists(), edited.exists(), idle.exists()) == (True, True, False)


def test_what_a_runtime_has_mounted_stays_until_it_is_let_go(store, build, ask):
    image, settings = build("mine"), load_settings()
    docker = Docker(store, image, Reporter(), image_id="never started")
    lab = docker.mount_layer(store.jupyter / KEY, lambda: None, "/lab")
    request = RunRequest(("true",), mounts=(lab,), gpus="all")
    launch = plan_launch(request, image, docker.stack_home, settings)
    files = put(store.home, f"jupyter/{KEY}/file", "cache/cuda-jit/index")
    del lab, request
    ask("prune", "--all")
    assert all(file.exists() for file in files)
    del launch
    ask("prune", "--all")
    assert not any(file.exists() for file in files)


@posix_only
def test_only_our_dead_temporary_folders_go(store, ask, tmp_path):
    script = (
        "import os; from stackbuild.base.holds import temporary_folder\n"
        "with temporary_folder() as folder:\n"
        "    (folder / 'sealed/inner').mkdir(parents=True); (folder / 'sealed').chmod(0o500)\n"
        f"    (folder / 'link').symlink_to({str(tmp_path / 'theirs')!r}); os.kill(os.getpid(), 9)"
    )
    theirs = put(tmp_path, "theirs/file", "tmp/stackbuild-notebook/file")
    theirs += put(tmp_path, "tmp/stackbuild-unsealed.scratch/file")
    theirs[-1].parent.chmod(0o755)
    (tmp_path / "tmp/stackbuild-symbolic.scratch").symlink_to(tmp_path / "theirs")
    before = set((tmp_path / "tmp").iterdir())
    assert subprocess.run([sys.executable, "-c", script]).returncode == -9
    assert set((tmp_path / "tmp").iterdir()) > before
    with temporary_folder() as alive:
        ask("prune")
        assert set((tmp_path / "tmp").iterdir()) == {*before, alive}
    assert all(path.exists() for path in theirs)


def test_people_are_told_what_goes_and_what_stays(store, build, capsys):
    build("mine")
    put(store.home, f"images/blobs/sha256/{HASH}")
    for command, words in (
        ("images", "`stackbuild prune` frees"),
        ("prune --dry-run", "This would free"),
        ("prune", "kB  layers that no image uses"),
        ("prune", "There is nothing to free."),
    ):
        assert main(command.split()) == 0
        output = capsys.readouterr().out
        assert words in output
        assert "`stackbuild prune --all` also frees" in output
