import tempfile
from datetime import date
from pathlib import Path

import pytest

from stackbuild.app import wheel_builder as builder
from stackbuild.app.workspace import Workspace
from stackbuild.base.progress import Reporter
from stackbuild.resolve.wheel_builder import BuildSystem
from support.builder import no_tools


@pytest.fixture
def build_in(real_stack, tmp_path, monkeypatch):
    """Returns a function that builds a source in one runtime, on the real stack's Python."""
    lock = real_stack.lock
    system = BuildSystem(lock.python, lock.base, lock.conda, lock.sandbox, lock.debian_snapshot)

    def build(runtime, source):
        monkeypatch.setattr(builder, "candidates", lambda name: (runtime,))
        into = Path(tempfile.mkdtemp(dir=tmp_path))
        return builder.wheel_builder(Workspace(real_stack.settings, Reporter())).build(
            source,
            "demo",
            into,
            system=lambda debian: system,
            python=lock.python,
            get_wheels=no_tools,
            day=date(2022, 6, 1),
        )

    with real_stack.store.in_use():
        yield build
