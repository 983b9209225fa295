"""Every way into a stack activates it. The stack has the real Debian base and Python."""

import shutil
from dataclasses import replace

import pytest

from stackbuild.base.progress import Reporter
from stackbuild.build.assemble import Assembler
from stackbuild.net.downloads import Downloads
from stackbuild.targets.docker import engine
from support.distro import Distro, exported, needs_distro
from support.mirror import Mirror
from support.packages import Executable, conda
from support.running import runtime_or_skip

pytestmark = pytest.mark.real

FILES = {
    "etc/conda/activate.d/a.sh": 'if [ -d "$CONDA_PREFIX/extra" ]; then export FOUND=yes; fi\n',
    "extra/tool": Executable('#!/bin/sh\necho "$FOUND $CACHE $FLAGS"\n'),
    "extra/mine.py": "",
}
ENV = {
    "PATH": "/opt/stack/extra:$PATH",
    "PYTHONPATH": "$CONDA_PREFIX/extra:$PYTHONPATH",
    "CACHE": "$HOME/cache",
    "FLAGS": "${FLAGS}-é",
}
FROM_PYTHON = ("/usr/local/bin/python", "-c", "import mine, os; os.system('tool')")


@pytest.fixture(scope="module")
def image(real_stack):
    with Mirror() as mirror:
        added = mirror.add(conda("activated", files=FILES))
        lock = real_stack.lock
        lock = replace(lock, name="activated", conda=lock.conda + added, wheels=(), env=ENV)
        downloads = Downloads(real_stack.settings, mirror.mirrors, Reporter())
        with real_stack.store.in_use():
            made = Assembler(real_stack.store, downloads, Reporter(), unpack=True).image(lock)
    yield made
    real_stack.store.remove(made.name)


def test_run_activates_shells_and_python(image, real_stack, cli):
    runtime_or_skip("sandbox", real_stack, image)

    def run(*arguments):
        where = {"home": real_stack.settings.home}
        finished = cli("run", image.name, "--runtime", "sandbox", *arguments, **where)
        assert finished.stderr == ""
        return finished.stdout.split()

    home = run("--", "printenv", "HOME")[0]
    assert run("--", "tool") == run("--", *FROM_PYTHON) == ["yes", f"{home}/cache", "-é"]
    assert run("-e", "FOUND=mine", "--", "bash", "-lc", "tool")[0] == "mine"
    assert run("--", "env", "-i", "HOME=/h", "LC_ALL=C", *FROM_PYTHON) == ["yes", "/h/cache", "-é"]


def test_docker_activates_with_its_entrypoint_and_python_without(image, real_stack, client):
    tag = engine.load(real_stack.store, image, Reporter())
    try:
        by_entrypoint = client.containers.run(tag, ["tool"], remove=True)
        by_python = client.containers.run(tag, entrypoint=list(FROM_PYTHON), remove=True)
    finally:
        client.images.remove(tag)
    assert by_entrypoint.decode() == by_python.decode() == "yes /root/cache -é\n"


@needs_distro
def test_a_distro_activates_at_login_and_in_python(image, real_stack, tmp_path):
    distro = Distro.install(tmp_path / "root", [exported(real_stack.store, image)])
    printed = [distro.run(*command).stdout for command in (("bash", "-lc", "tool"), FROM_PYTHON)]
    path = distro.run("sh", "-lc", "printenv PATH").stdout.strip().split(":")
    shutil.rmtree(distro.root)
    assert printed == ["yes /home/stack/cache -é\n"] * 2
    assert path[0] == "/opt/stack/extra"
    assert {"/home/stack/.local/bin", "/opt/stack/bin", "/usr/lib/wsl/lib"} <= set(path)
