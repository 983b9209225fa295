"""JupyterLab in a stack. It brings a Python of its own, as an old one cannot run it.

The server runs inside the stack, so its kernels and terminals are plain child processes, and a
runtime has only to mount folders and share one port.
"""

import hashlib
import json
import secrets
import tempfile
import threading
import urllib.request
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from http.client import HTTPException
from pathlib import Path

from stackbuild.editors.kernel import SCRIPTS, Kernel, kernelspec
from stackbuild.errors import StackbuildError
from stackbuild.files import made_once, write_atomically
from stackbuild.image import places
from stackbuild.lock.model import LockedFile
from stackbuild.progress import Reporter
from stackbuild.runtime.protocol import Mount, Request, Runtime
from stackbuild.runtime.sharing import HOME, OURS
from stackbuild.settings import Settings

PYTHON = "3.13"
PINS = Path(__file__).with_name("lab.json")

_LAB = f"{OURS}/lab"
_SESSION = f"{OURS}/jupyter"
_LOOPBACK = "127.0.0.1"
_POLL_SECONDS = 0.1
_OPTIONS = (
    f"--ip={_LOOPBACK}",
    "--no-browser",
    "--allow-root",
    "--ServerApp.log_level=WARN",
    "--LabApp.log_level=WARN",
    # A login shell would take the stack off PATH.
    '--ServerApp.terminado_settings={"shell_command": ["/bin/bash"]}',
    # All stacks share this JupyterLab, and it is upgraded with stackbuild.
    "--LabApp.extension_manager=readonly",
    "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
    # A trash can in the stack's home is one that nobody would find.
    "--FileContentsManager.delete_to_trash=False",
)


@dataclass(frozen=True)
class Server:
    port: int
    token: str
    page: Path
    """A private file that leads to `url`, which keeps the token off a browser's command line."""

    @property
    def url(self) -> str:
        return f"http://{_LOOPBACK}:{self.port}/lab?token={self.token}"


def lab_folder(settings: Settings, reporter: Reporter) -> Path:
    pins = PINS.read_bytes()

    def fill(folder: Path) -> None:
        from stackbuild.editors.install import unpack
        from stackbuild.image.plan import LayerPlan

        files = tuple(LockedFile(**entry) for entry in json.loads(pins))
        with reporter.stage("JupyterLab"):
            unpack(LayerPlan("conda", files), PYTHON, folder, settings, reporter)

    key = hashlib.sha256(pins).hexdigest()[:16]
    return made_once(settings.home / "jupyter" / key, fill)


def serve(
    name: str,
    runtime: Runtime,
    request: Request,
    lab: Path,
    kernel: Kernel,
    port: int,
    on_ready: Callable[[Server], None],
) -> int:
    """Runs until it is stopped, on the first free port from `port`. Returns its exit code."""
    token, ended, ready = secrets.token_hex(24), threading.Event(), threading.Event()
    with tempfile.TemporaryDirectory(prefix="stackbuild-") as folder:
        session = Path(folder)
        # Under the usual name, notebooks from elsewhere open without a question.
        spec = session / "kernels" / "python3" / "kernel.json"
        write_atomically(spec, kernelspec(name, kernel.command))

        def watch() -> None:
            while not ended.wait(_POLL_SECONDS):
                if server := _answering(session, token):
                    ready.set()
                    on_ready(server)
                    return

        threading.Thread(target=watch, daemon=True).start()
        try:
            exit_code = runtime.attach(_lab_request(request, lab, kernel, session, port, token))
        finally:
            ended.set()
    # From 128 on, a signal stopped it.
    if not ready.is_set() and 0 < exit_code < 128:
        raise StackbuildError(
            "jupyter-failed",
            f"JupyterLab did not start, and exited with {exit_code}.",
            "Its own message comes before this one. If the port is the cause, give another --port.",
        )
    return exit_code


def _lab_request(
    request: Request, lab: Path, kernel: Kernel, session: Path, port: int, token: str
) -> Request:
    bytecode = f"{HOME}/.cache/jupyterlab-{lab.name}"
    # -I keeps it from the stack's PYTHONPATH and user packages, which kernels still inherit.
    python = (f"{_LAB}/bin/python{PYTHON}", "-I", "-X", f"pycache_prefix={bytecode}")
    ours = (Mount(lab / places.PREFIX[1:], _LAB), Mount(session, _SESSION, writable=True))
    return replace(
        request,
        command=(*python, f"{SCRIPTS.target}/start_lab.py", f"--port={port}", *_OPTIONS),
        mounts=(*request.mounts, *kernel.mounts, *ours),
        env={
            **request.env,
            "JUPYTER_TOKEN": token,
            "JUPYTER_PATH": _SESSION,
            "JUPYTER_RUNTIME_DIR": _SESSION,
        },
    )


def _answering(session: Path, token: str) -> Server | None:
    """Jupyter writes down the port that it chose a little before it listens there."""
    unproxied = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    for record in session.glob("jpserver-*.json"):
        with suppress(OSError, ValueError, HTTPException):
            port = int(json.loads(record.read_bytes())["port"])
            unproxied.open(f"http://{_LOOPBACK}:{port}/api", timeout=5).close()
            server = Server(port, token, session / "open.html")
            page = f'<!doctype html><meta http-equiv="refresh" content="0;url={server.url}">'
            server.page.write_bytes(page.encode())
            return server
    return None
