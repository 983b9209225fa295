"""What a build does without waiting for the network."""

import subprocess
import sys
import threading
from os import environ

from support.packages import wheel


def test_bytecode_is_compiled_while_another_layer_waits_for_its_download(project):
    released, waits = threading.Event(), []
    hold = ("hold", (0, lambda: waits.append(released.wait(20))))
    project.mirror.faults[project.mirror.path_of(wheel("six"))].append(hold)
    with project.paused_at("subprocess.Popen", "ld-linux") as build:
        released.set()
        output, _ = build.communicate()
    assert waits == [True]
    assert project.digest in output


def test_an_unchanged_build_loads_no_http_client_and_no_package_reader(built):
    script = "import sys, stackbuild.cli as c; assert not c.main(); print(*sys.modules)"
    command = [sys.executable, "-c", script, *built.build_arguments]
    output = subprocess.check_output(command, env=environ | built.env, cwd=built.folder, text=True)
    loaded = set(output.split())
    assert "stackbuild.build.assemble" in loaded
    assert not loaded & {"requests", "installer", "debian"}
