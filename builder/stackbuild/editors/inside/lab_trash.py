"""Makes JupyterLab move what is deleted to a trash folder beside the user's files.

The desktop's trash is out of a stack's reach, and nobody would find one in the stack's home. This
folder is on the host in every runtime, and shows in JupyterLab's own file browser.
"""

import asyncio
import os
import shutil
import time
from contextlib import suppress
from itertools import count
from pathlib import Path

from jupyter_server.services.contents import largefilemanager  # type: ignore[import-not-found]
from tornado.web import HTTPError

TRASH = "jupyter-trash"


class TrashingContentsManager(largefilemanager.AsyncLargeFileManager):  # type: ignore[misc]
    """Moves files to the trash. Deleting the trash, or something in it, is permanent."""

    async def delete_file(self, path: str) -> None:
        path = path.strip("/")
        root, source = Path(self.root_dir), Path(self._get_os_path(path))
        if not self.allow_hidden and await self.is_hidden(path):
            raise HTTPError(400, f"Cannot delete the hidden file or folder {path}")
        if not os.path.lexists(source):
            raise HTTPError(404, f"There is no file or folder {path}")
        try:
            await asyncio.to_thread(_discard, source, root)
        except OSError as error:
            raise HTTPError(403, "Cannot move %s to %s: %s", path, TRASH, error) from None


def _discard(source: Path, root: Path) -> None:
    trash = root / TRASH
    if not source.is_relative_to(trash):
        shutil.move(source, _trash_path(trash, source.relative_to(root)))
    elif source.is_dir() and not source.is_symlink():
        shutil.rmtree(source)
    else:
        source.unlink()


def _trash_path(trash: Path, relative: Path) -> Path:
    """Returns an unused path such as trash/2026-01-31_14-05-09/data/a.csv, and makes its folder."""
    trash.mkdir(exist_ok=True)
    if not (ignore := trash / ".gitignore").exists():
        ignore.write_text("*\n")
    now = time.strftime("%Y-%m-%d_%H-%M-%S")
    for number in count(1):
        folder = trash / (now if number == 1 else f"{now}_{number}")
        with suppress(FileExistsError):
            folder.mkdir()
            break
    (folder / relative).parent.mkdir(parents=True, exist_ok=True)
    return folder / relative
