"""A copied repository must give a build its history, and nothing else of the user's."""

import shutil

import pytest

from stackbuild.base.files import delete
from stackbuild.build.wheels.source import isolate_repository
from support.builder import commit_and_tag, git
from support.tools import needs

pytestmark = needs("git")


@pytest.mark.parametrize(
    "command",
    [("clone", "."), ("clone", "--shared", "."), ("worktree", "add")],
    ids=["clone", "shared", "worktree"],
)
def test_the_copy_has_the_history_and_no_credentials(tmp_path, command):
    origin, project, copy = (tmp_path / name for name in ("origin", "project", "copy"))
    origin.mkdir()
    (origin / "setup.py").write_text("")
    commit_and_tag(origin, "v1.2")
    git(origin, *command, project)
    git(project, "config", "remote.private.url", "https://me:hunter2@example.org/x.git")
    git(project, "config", "http.extraheader", "Authorization: hunter2")
    shutil.copytree(project, copy)

    isolate_repository(copy)

    assert "hunter2" in git(project, "config", "--list")
    delete(origin)
    delete(project)
    assert git(copy, "describe", "--tags", "--dirty") == "v1.2"
    assert not [
        path for path in copy.rglob("*") if path.is_file() and b"hunter2" in path.read_bytes()
    ]
