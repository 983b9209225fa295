"""Records which project, registry or archive each image name belongs to.

The records are in the store and not in the images, so a digest never depends on where a project is.
Images from the first release have no record, and a catalogue stack needs none.
"""

import json
from contextlib import AbstractContextManager
from dataclasses import asdict, dataclass
from pathlib import Path

from stackbuild.base.files import is_file, write_atomically
from stackbuild.model.image import Image, chain_id
from stackbuild.store.store import Store

_FORMAT = 1


@dataclass(frozen=True)
class Owner:
    stack: str
    """The name in the recipe and the lock. The image has another if that one was taken."""
    fingerprint: str
    recipe: str | None = None
    """The path of the recipe that builds the image."""
    repository: str | None = None
    """Where the image was pulled from."""
    received: str | None = None
    """The chain ID of the image that was last pulled or imported under this name."""
    superseded: str | None = None
    """The digest of a catalogue image whose stack the user has locked again."""

    @property
    def recipe_file(self) -> Path | None:
        """Returns the recipe's path, unless the file has been moved or deleted."""
        return Path(self.recipe) if self.recipe and is_file(self.recipe) else None

    def has_received(self, image: Image) -> bool:
        return self.received == chain_id(image.layers)


def owner_of(store: Store, name: str) -> Owner | None:
    """Returns the record of a name. A damaged one counts as none, and a build rewrites it."""
    try:
        document = json.loads(_record_path(store, name).read_bytes())
        return Owner(**document) if document.pop("format") == _FORMAT else None
    except (OSError, ValueError, KeyError, TypeError, AttributeError):
        return None


def owners_of_stack(store: Store, stack: str) -> dict[str, Owner]:
    """Returns the records of all stacks called `stack`, by the names of their images."""
    found = {x.stem: owner_of(store, x.stem) for x in sorted(store.owners.glob("*.json"))}
    return {name: owner for name, owner in found.items() if owner and owner.stack == stack}


def set_owner(store: Store, name: str, owner: Owner | None) -> None:
    if owner is None:
        _record_path(store, name).unlink(missing_ok=True)
    elif owner != owner_of(store, name):
        document = {key: value for key, value in asdict(owner).items() if value}
        content = json.dumps({"format": _FORMAT, **document}, indent=2)
        write_atomically(_record_path(store, name), content.encode())


def lock_names(store: Store) -> AbstractContextManager[object]:
    """Returns a lock that keeps two commands from taking the same free name."""
    import filelock  # It is slow to load, and `run` only reads the records.

    store.owners.mkdir(parents=True, exist_ok=True)
    return filelock.FileLock(store.owners / ".lock")


def _record_path(store: Store, name: str) -> Path:
    return store.owners / f"{name}.json"
