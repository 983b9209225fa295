import os
import threading
from pathlib import Path

import pytest

from stackbuild.base import files
from stackbuild.base.files import (
    can_read,
    can_write_in,
    ensure_folder,
    scratch_path,
    write_atomically,
)
from stackbuild.targets.rendering import write_files


@pytest.fixture
def scanner(monkeypatch):
    """Refuses as many moves as it is told to, as Windows does while a file is being scanned."""
    monkeypatch.setattr(files, "_BUSY_PAUSES", (0, 0))

    def refuse(times):
        refusals = [PermissionError(13, "Access is denied")] * times

        def replace(draft, path):
            if refusals:
                raise refusals.pop()
            os.replace(draft, path)  # noqa: PTH105

        monkeypatch.setattr(Path, "replace", replace)

    return refuse


def test_a_brief_refusal_to_move_is_outwaited(scanner, tmp_path):
    scanner(times=2)
    write_atomically(tmp_path / "file", b"new")
    assert (tmp_path / "file").read_bytes() == b"new"
    scanner(times=2)
    folder = ensure_folder(tmp_path / "folder", lambda draft: (draft / "inside").touch())
    assert (folder / "inside").exists()


def test_rendered_files_outwait_it_too(scanner, tmp_path):
    scanner(times=2)
    write_files(tmp_path, {"setup-wsl.ps1": b"new"})
    assert (tmp_path / "setup-wsl.ps1").read_bytes() == b"new"


def test_a_lasting_refusal_is_raised_and_leaves_the_old_file(scanner, tmp_path):
    (tmp_path / "file").write_bytes(b"old")
    scanner(times=3)
    with pytest.raises(PermissionError):
        write_atomically(tmp_path / "file", b"new")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"old"]


def test_a_file_is_replaced_though_a_reader_had_it_open(tmp_path):
    path = tmp_path / "file"
    path.write_bytes(b"old")
    closing = threading.Timer(0.03, path.open("rb").close)
    closing.start()
    write_atomically(path, b"new")
    closing.join()
    assert path.read_bytes() == b"new"


def test_a_draft_that_is_still_open_does_not_hide_the_error(tmp_path):
    with pytest.raises(EOFError), scratch_path(tmp_path) as draft:  # noqa: PT012
        stream = draft.open("wb")
        raise EOFError
    stream.close()


def test_only_a_file_that_opens_is_readable(tmp_path, monkeypatch):
    def refuse(*_):
        raise PermissionError(13, "Access is denied")

    (tmp_path / "file").touch()
    assert [can_read(tmp_path / name) for name in ("file", "absent", ".")] == [True, False, False]
    monkeypatch.setattr(Path, "open", refuse)
    assert not can_read(tmp_path / "file")


def test_trying_a_folder_leaves_nothing_in_it(tmp_path):
    assert can_write_in(tmp_path)
    assert not list(tmp_path.iterdir())
    (tmp_path / "file").touch()
    assert not can_write_in(tmp_path / "file")
