"""Fills templates, and writes the results into a folder that may hold the user's files too."""

import posixpath
import shlex
import shutil
from collections.abc import Mapping
from pathlib import Path

import jinja2

from stackbuild.base.errors import StackbuildError
from stackbuild.base.files import move_into_place, scratch
from stackbuild.model import places
from stackbuild.targets.rendering.quoting import powershell_string

INPUTS = "stack-files"
HEADER = "# Written by `stackbuild render`. Delete this line to keep it from being replaced."


def filled(template: Path, **values: object) -> str:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(template.parent),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
        comment_start_string="{##",  # A shell writes a length as ${#name}.
    )
    environment.filters.update(
        any_of=lambda words: "{" + ",".join(words) + "}",
        basename=posixpath.basename,
        dirname=posixpath.dirname,
        sh=shlex.quote,
        ps=powershell_string,
    )
    return environment.get_template(template.name).render(
        header=HEADER, places=places, inputs=INPUTS, **values
    )


def is_users_own(path: Path) -> bool:
    try:
        return path.exists() and HEADER.encode() not in path.read_bytes()
    except OSError as error:
        raise _cannot_write(path.parent, error) from error


def write_files(folder: Path, contents: Mapping[str, bytes | Path]) -> list[Path]:
    try:
        return [_write(folder / name, content) for name, content in contents.items()]
    except OSError as error:
        raise _cannot_write(folder, error) from error


def _write(path: Path, content: bytes | Path) -> Path:
    with scratch(path.parent) as draft:
        if isinstance(content, Path):
            shutil.copyfile(content, draft)
        else:
            draft.write_bytes(content)
        # COPY keeps the mode, and every user of the image reads these.
        draft.chmod(0o755 if path.suffix == ".sh" else 0o644)
        move_into_place(draft, path)
    return path


def _cannot_write(folder: Path, error: OSError) -> StackbuildError:
    return StackbuildError(
        "cannot-write",
        f"Cannot write into {folder}: {error.strerror}.",
        "Choose a folder that you can write to.",
    )
