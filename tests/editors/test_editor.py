import json
import subprocess
from pathlib import Path

import pytest
from jupyter_client.manager import start_new_kernel
from packaging.utils import canonicalize_name

from stackbuild.base.settings import Settings, load_settings
from stackbuild.editors.register import register, registration_for
from stackbuild.store.store import Store
from support.running import runtime_or_skip
from support.tools import posix_only

PATIENCE = 120
AWKWARD = """it's a "$folder" too"""


@pytest.fixture
def editor(cli, real_stack, tmp_path, monkeypatch):
    runtime_or_skip("sandbox", real_stack)
    monkeypatch.setenv("JUPYTER_DATA_DIR", str(tmp_path / AWKWARD))

    def run(*options, name=real_stack.image.name):
        return cli("editor", name, "--json", *options, home=real_stack.settings.home)

    return run


def output_of(*command, cwd, **env):
    return subprocess.run(command, cwd=cwd, env=env, stdout=subprocess.PIPE, check=True).stdout


def execute(client, code):
    seen = []
    client.execute_interactive(code, timeout=PATIENCE, output_hook=seen.append)
    return "".join(m["content"].get("text") or m["content"].get("ename", "") for m in seen)


@pytest.mark.real
def test_the_interpreter_runs_an_editors_script_and_names_paths_that_exist(editor, tmp_path):
    (tmp_path / "data").mkdir()
    (tmp_path / "data" / "note").write_text("shared")
    python = editor("-v", "data:/data:ro", "-e", f"MINE={AWKWARD}").json["interpreter"]
    project, script = tmp_path / AWKWARD, tmp_path / "helpers" / "ask.py"
    (project / "click.py").write_text("raise SystemExit('the project shadowed stackbuild')")
    script.parent.mkdir()
    script.write_text(
        "import json, os, sys, numpy\n"
        "print(json.dumps([sys.executable, numpy.__file__, sys.argv[1:], os.getcwd(),"
        " os.environ['MINE'], open('/data/note').read(), os.environ['PYTHONPATH']]))"
    )
    arguments = ["--json", "--", "--help", AWKWARD]
    search_path = f"{script.parent}:{tmp_path}/site-packages:{tmp_path}/other"
    answer = output_of(python, script, *arguments, cwd=project, PYTHONPATH=search_path)
    executable, numpy, *rest = json.loads(answer)
    assert executable == python
    assert Path(numpy).is_file()
    assert rest == [arguments, str(project), AWKWARD, "shared", str(script.parent)]


@pytest.mark.real
def test_the_interpreter_follows_a_rebuild(editor, real_stack, tmp_path):
    store, image = real_stack.store, real_stack.image
    store.save("rebuilt", image.config, image.layers)
    try:
        python = Path(editor(name="rebuilt").json["interpreter"])
        # The same layers spare us unpacking others, so the old root's removal is acted out.
        library = python.parents[1] / "lib"
        library.unlink()
        library.symlink_to(tmp_path / "removed")
        store.save("rebuilt", {**image.config, "config": {"Env": ["EDITION=2"]}}, image.layers)
        code = "import os; print(os.environ['EDITION'], os.__file__)"
        edition, module = output_of(python, "-c", code, cwd=tmp_path).decode().split(maxsplit=1)
        assert edition == "2"
        assert Path(module.strip()).is_file()
    finally:
        store.remove("rebuilt")
    assert len(editor("--remove", name="rebuilt").json["removed"]) == 2
    assert not python.exists()


@pytest.mark.real
def test_jupyter_starts_interrupts_and_restarts_the_kernel(editor, real_stack, tmp_path):
    name = editor().json["kernel"]
    manager, client = start_new_kernel(PATIENCE, name, cwd=tmp_path)
    try:
        where = "import os, sys, six; kept = 1; print(os.getcwd(), six.__file__.split('/lib')[0])"
        assert execute(client, where) == f"{tmp_path} /opt/stack\n"
        assert execute(client, "import site; print(site.USER_SITE in sys.path)") == "True\n"
        assert "not found" in execute(client, "%pip show ipykernel")

        sleep = "import time; print('asleep', flush=True); time.sleep(600)"
        client.execute(sleep, stop_on_error=False)
        while client.get_iopub_msg(timeout=PATIENCE)["msg_type"] != "stream":
            pass
        manager.interrupt_kernel()
        assert client.get_shell_msg(timeout=PATIENCE)["content"]["ename"] == "KeyboardInterrupt"
        assert execute(client, "print(kept)") == "1\n"

        manager.restart_kernel()
        client.wait_for_ready(PATIENCE)
        assert execute(client, "print(kept)") == "NameError"
    finally:
        client.stop_channels()
        manager.shutdown_kernel()

    kernels = real_stack.store.stack_kernels(real_stack.image.name)
    added = {canonicalize_name(p.name.split("-")[0]) for p in kernels.rglob("*.dist-info")}
    assert "ipykernel" in added
    assert not added & {file.name for file in (*real_stack.lock.wheels, *real_stack.lock.conda)}


@pytest.mark.real
def test_a_kernelspec_of_the_users_is_neither_replaced_nor_removed(editor):
    spec = Path(editor().json["kernelspec"])
    spec.write_text('{"argv": ["mine"]}')
    assert editor().json["error"]["code"] == "foreign-kernelspec"
    assert editor("--remove").returncode == 0
    assert spec.read_text() == '{"argv": ["mine"]}'


@posix_only
def test_a_launcher_finds_a_store_with_an_awkward_path(tmp_path, monkeypatch):
    settings = Settings(tmp_path / AWKWARD, tmp_path / "cache")
    monkeypatch.setenv("STACKBUILD_HOME", str(settings.home))
    monkeypatch.setenv("JUPYTER_DATA_DIR", str(tmp_path))
    entry = registration_for("mine", Store(settings))
    register(entry, (), settings)
    (settings.home / "format").write_text("99")
    started = subprocess.run([entry.interpreter, "-V"], env={}, capture_output=True, text=True)
    assert f"The store in {settings.home} was written by a newer" in started.stderr


@posix_only
def test_a_launcher_keeps_to_the_store_that_xdg_variables_chose(tmp_path, monkeypatch):
    monkeypatch.delenv("STACKBUILD_HOME", raising=False)
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / AWKWARD))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("JUPYTER_DATA_DIR", str(tmp_path))
    monkeypatch.setattr(
        "stackbuild.editors.register._MAIN",
        "from stackbuild.base.settings import load_settings; print(load_settings())",
    )
    settings = load_settings()
    entry = registration_for("mine", Store(settings))
    register(entry, (), settings)
    seen = output_of(entry.interpreter, cwd=tmp_path, XDG_DATA_HOME=str(tmp_path / "editor"))
    assert seen.decode().strip() == str(settings)
