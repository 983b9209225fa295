"""Conda's activation scripts and the recipe's `env:`, as a program in the stack sees them.

The tiny stacks here are activated from their unpacked folder, by this machine's bash and Python.
"""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from stackbuild.archives.conda import conda_members
from stackbuild.base.progress import Reporter
from stackbuild.model import places
from stackbuild.net.downloads import Downloads
from stackbuild.net.mirrors import load_mirrors
from stackbuild.rootfs.unpack import unpack_root
from support.locks import lock_of
from support.packages import Executable, conda
from support.tools import needs

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs a stack's bash")

MKL = """\
export CONDA_MKL_INTERFACE_LAYER_BACKUP=${MKL_INTERFACE_LAYER-}
export MKL_INTERFACE_LAYER=LP64,GNU
"""
# What the scripts of GDAL, libxml2 and the compilers need of a shell.
PROGRAM = """\
#!/bin/sh
echo "chatter"
if [ -d "$CONDA_PREFIX/share/data" ]; then export DATA="$CONDA_PREFIX/share/data"; fi
if [ -d "$CONDA_PREFIX/Library" ]; then export WRONG=1; fi
assign() { for pair in "$@"; do eval export "'${pair%%,*}=${pair#*,}'"; done; }
assign "CC,$(echo gcc)" "CFLAGS,-O2${CFLAGS:+ $CFLAGS}"
export PATH="$CONDA_PREFIX/tools:$PATH" AFTER="$FROM_JSON $MKL_INTERFACE_LAYER"
not_exported=1
[ -n "${CONDA_BUILD:-}" ] || return 0
export WRONG=2
"""
FILES = {
    "bin/python": Executable(f'#!/bin/sh\nexec "{sys.executable}" "$@"\n'),
    "etc/conda/activate.d/mkl.sh": MKL,
    "etc/conda/activate.d/program.sh": PROGRAM,
    "etc/conda/activate.d/other.csh": "setenv WRONG 3",
    "etc/conda/env_vars.d/one.json": json.dumps({"FROM_JSON": "plain"}),
    "share/data/file": "",
}
PRINT = "import json, os; print(json.dumps(dict(os.environ)))"


class Stack:
    def __init__(self, site, lock):
        self.image = site.assemble(lock)
        self.prefix = unpack_root(site.store, self.image.layers) / places.PREFIX[1:]

    def start(self, **given):
        site = self.prefix / "lib/python3.8/site-packages"
        code = f"import site; site.addsitedir({str(site)!r}); {PRINT}"
        command = [sys.executable, "-B", "-c", code]
        return subprocess.run(command, env=given, capture_output=True, text=True, check=True)

    def env(self, **given):
        return json.loads(self.start(**given).stdout)


@pytest.fixture
def stack(site, mirror):
    def make(env=(), files=FILES, **fields):
        return Stack(site, lock_of(mirror, conda("a", files=files), env=dict(env), **fields))

    return make


def test_python_is_activated_in_an_empty_environment(stack):
    made = stack()
    env = made.env()
    assert (env["MKL_INTERFACE_LAYER"], env["AFTER"]) == ("LP64,GNU", "plain LP64,GNU")
    assert (env["CC"], env["CFLAGS"]) == ("gcc", "-O2")
    assert (env["CONDA_PREFIX"], env["DATA"]) == (str(made.prefix), f"{made.prefix}/share/data")
    assert env["PATH"] == f"{made.prefix}/tools:{made.prefix}/bin:{places.PATH}"
    assert not env.keys() & {"WRONG", "not_exported", "HOME", "PWD", "SHLVL", "_"}
    assert made.env(**env) == env


@pytest.mark.real
def test_micromamba_gives_the_same_variables(stack, real_stack, tmp_path):
    file = real_stack.lock.micromamba
    package = Downloads(real_stack.settings, load_mirrors(), Reporter()).get(file)
    for member, content in conda_members(package, file.filename):
        if member.name == "bin/micromamba":
            (tmp_path / "micromamba").write_bytes(b"".join(content))
    (tmp_path / "micromamba").chmod(0o755)
    made = stack()
    command = [tmp_path / "micromamba", "run", "-p", made.prefix, sys.executable, "-c", PRINT]
    printed = subprocess.check_output(command, env={"HOME": tmp_path, "PATH": "/usr/bin:/bin"})
    theirs, ours = json.loads(printed.splitlines()[-1]), made.env()
    names = ours.keys() - {"PATH", "STACKBUILD_ACTIVE", "LC_CTYPE"}  # Python may set the last.
    assert {name: theirs[name] for name in names} == {name: ours[name] for name in names}


def test_a_plain_export_is_in_the_images_configuration(stack):
    env = stack().image.env
    assert env["MKL_INTERFACE_LAYER"] == "LP64,GNU"
    assert not env.keys() & {"WRONG", "CONDA_MKL_INTERFACE_LAYER_BACKUP"}


def test_a_host_that_cannot_run_stacks_assembles_the_same_image(new_site, mirror, monkeypatch):
    lock = lock_of(mirror, conda("a", files=FILES), env={"CACHE": "$HOME/cache"})
    here = new_site().assemble(lock, unpack=True)
    monkeypatch.delattr(subprocess, "Popen")
    assert new_site().assemble(lock).digest == here.digest


def test_the_caller_wins_over_the_recipe_and_the_recipe_over_conda(stack):
    made = stack({"CC": "clang", "CFLAGS": "$CFLAGS -g", "INDEX": "$DATA/index"})
    for start in ({}, made.image.env):
        env = made.env(**start)
        assert (env["CC"], env["CFLAGS"]) == ("clang", "-O2 -g")
        assert env["INDEX"] == f"{made.prefix}/share/data/index"
    env = made.env(CC="mine", CFLAGS="-Wall", MKL_INTERFACE_LAYER="LP64")
    assert (env["CC"], env["CFLAGS"], env["MKL_INTERFACE_LAYER"]) == (
        "mine",
        "-O2 -Wall -g",
        "LP64",
    )


def test_a_script_that_exits_is_reported_and_the_recipe_still_applies(stack):
    files = {"etc/conda/activate.d/a.sh": "export FIRST=1\nset -u\nexit 1\n"}
    finished = stack({"MINE": "1"}, files).start()
    assert json.loads(finished.stdout).items() >= {"FIRST": "1", "MINE": "1"}.items()
    assert "activate.d/a.sh ended conda's activation early" in finished.stderr


@pytest.mark.parametrize(
    ("written", "first"),
    [
        ("/data/bin:$PATH", ["/data/bin", "/opt/stack/bin"]),
        ("/data/bin:${PATH}", ["/data/bin", "/opt/stack/bin"]),
        ("/data/bin", ["/data/bin", "/opt/stack/bin"]),
        ("/data/bin:/usr/bin:/bin", ["/data/bin", "/opt/stack/bin", "/usr/bin"]),
        ("$PATH:/data/bin", [*places.PATH.split(":"), "/data/bin"]),
    ],
)
def test_a_recipes_path_keeps_the_stack_on_it(stack, written, first):
    made = stack({"PATH": written}, files={})
    for path in (made.image.env["PATH"], made.env()["PATH"], made.env(**made.image.env)["PATH"]):
        folders = [x for x in path.split(":") if x != f"{made.prefix}/bin"]
        assert folders[: len(first)] == first
        assert sorted(folders) == sorted([*places.PATH.split(":"), "/data/bin"])


def test_search_paths_gain_no_empty_entry_and_keep_the_drivers_folders(stack):
    env = {"PYTHONPATH": "/src:$PYTHONPATH", "LD_LIBRARY_PATH": "~/lib:/data/lib"}
    made = stack(env, cuda="11.2")
    driver = "/usr/local/nvidia/lib64:/usr/local/nvidia/lib"
    assert made.image.env["PYTHONPATH"] == made.env()["PYTHONPATH"] == "/src"
    assert made.env(PYTHONPATH="/editor")["PYTHONPATH"] == "/src:/editor"
    assert made.image.env["LD_LIBRARY_PATH"] == f"/data/lib:{driver}"
    started = made.env(**made.image.env, HOME="/home/me")
    assert started["LD_LIBRARY_PATH"] == f"/home/me/lib:/data/lib:{driver}"


def test_references_are_to_the_stacks_variables_and_not_the_builders(stack, monkeypatch):
    monkeypatch.setenv("ELSEWHERE", "leaked")
    env = {"A": "${B}/a", "B": "$Z/b", "Z": "/z", "CACHE": "$HOME/c", "UNSET": "${ELSEWHERE}/x"}
    made = stack(env)
    assert made.image.env["A"] == "/z/b/a"
    assert not made.image.env.keys() & {"CACHE", "UNSET"}
    seen = made.env(**made.image.env | {"HOME": "/home/me", "Z": "/y"})
    assert (seen["A"], seen["CACHE"], seen["UNSET"]) == ("/y/b/a", "/home/me/c", "${ELSEWHERE}/x")
    assert made.env()["CACHE"] == f"{Path('~' + Path.home().owner()).expanduser()}/c"


@needs("dash")
def test_text_stays_text_and_two_dollars_give_one(stack, tmp_path):
    text = f"'\"\\ $(>{tmp_path}/ran) `>{tmp_path}/ran` ${{X:-y}} $1 * & 数据 }} $"
    made = stack({"TEXT": f"$$HOME {text}", "COPY": "$TEXT", "RANDOM": "$$"})
    assert made.image.env["TEXT"] == made.image.env["COPY"] == f"$HOME {text}"
    assert made.env(LC_ALL="C.UTF-8")["COPY"] == f"$HOME {text}"
    script = 'eval "$(bash "$0" 2>/dev/null)"; printf %s "$COPY"'
    command = ["dash", "-c", script, made.prefix / "share/stackbuild/variables.sh"]
    assert subprocess.check_output(command).decode() == f"$HOME {text}"
    assert not (tmp_path / "ran").exists()


@needs("shellcheck")
def test_shellcheck_accepts_the_scripts(stack):
    scripts = stack({"A": "$B", "PATH": "/bin"}).prefix.glob("share/stackbuild/*.sh")
    arguments = ["shellcheck", "--shell=bash", "--severity=warning", *scripts]
    finished = subprocess.run(arguments, capture_output=True, text=True)
    assert finished.returncode == 0, finished.stdout
