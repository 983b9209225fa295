"""Keeps the store's record of the distros that hold a stack.

A record only says where to look, as the distro may since have been replaced by another of the same
name. `installed.read_marker` asks the distro itself.
"""

import json
from dataclasses import asdict, dataclass
from pathlib import Path

from stackbuild.base.errors import StackbuildError
from stackbuild.base.files import write_atomically
from stackbuild.store.store import Store

_FORMAT = 1


@dataclass(frozen=True)
class DistroRecord:
    name: str
    stack: str
    digest: str
    location: str | None
    """The Windows folder of its disk, or None if it was not installed from this store."""


def read_records(store: Store) -> dict[str, DistroRecord]:
    """Returns every record by its distro's name in lower case, as WSL ignores case."""
    records = map(_read, sorted(store.distros.glob("*.json")))
    return {record.name.lower(): record for record in records}


def save_record(store: Store, record: DistroRecord) -> None:
    document = {"format": _FORMAT} | asdict(record)
    write_atomically(_path(store, record.name), json.dumps(document, indent=2).encode())


def delete_record(store: Store, name: str) -> None:
    _path(store, name).unlink(missing_ok=True)


def _path(store: Store, name: str) -> Path:
    return store.distros / f"{name.lower()}.json"


def _read(path: Path) -> DistroRecord:
    try:
        document = json.loads(path.read_bytes())
        if document["format"] == _FORMAT:
            return DistroRecord(*(document[key] for key in ("name", "stack", "digest", "location")))
        problem = "is from a newer stackbuild"
    except (ValueError, KeyError, TypeError):
        problem = "is damaged"
    hint = "Delete that file, and `stackbuild wsl list --all` will find the distro again."
    raise StackbuildError("bad-record", f"{path} {problem}.", hint)
