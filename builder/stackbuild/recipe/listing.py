"""The catalogue in brief. Reading its recipes is too slow for `list` and `choose`, so it is saved.

After a change to the catalogue, run: python -m stackbuild.recipe.listing
"""

import hashlib
import json
from pathlib import Path
from typing import Any

from stackbuild.recipe.catalogue import catalogue

SAVED = Path(__file__).with_name("listing.json")
_SHOWN = ("name", "framework", "version", "python", "cuda", "cudnn")

Row = dict[str, Any]


def listing() -> list[Row]:
    """What `list` shows. The locks are always read."""
    from stackbuild.model.lock_json import read_fingerprint

    shown = []
    for path, row in rows().items():
        lock = path.with_name(row["lock"])
        is_locked = lock.exists() and read_fingerprint(lock) == row["fingerprint"]
        shown.append({key: row[key] for key in _SHOWN} | {"locked": is_locked})
    return shown


def rows() -> dict[Path, Row]:
    """By recipe. The saved ones serve only while every recipe reads as it did."""
    saved = json.loads(SAVED.read_bytes())
    current = saved if saved["recipes"] == _hash_of_recipes() else worked_out()
    return dict(zip(catalogue().values(), current["rows"], strict=True))


def worked_out() -> dict[str, Any]:
    return {"recipes": _hash_of_recipes(), "rows": [_row(path) for path in catalogue().values()]}


def _hash_of_recipes() -> str:
    # Git on Windows may have changed the line ends.
    texts = [(name, path.read_bytes().splitlines()) for name, path in catalogue().items()]
    return hashlib.sha256(repr(texts).encode()).hexdigest()


def _row(path: Path) -> Row:
    from stackbuild.compat.selection import select
    from stackbuild.recipe.read import read_recipe

    recipe = read_recipe(path)
    chosen = select(recipe)
    asks = {key: getattr(recipe, key) for key in ("framework", "python", "cuda", "cudnn", "index")}
    asks["as_of"] = recipe.as_of and recipe.as_of.isoformat()
    return {
        "name": recipe.name,
        "framework": chosen.framework.name,
        "version": chosen.option.release.version,
        "python": chosen.python,
        "cuda": chosen.option.cuda,
        "cudnn": chosen.cudnn,
        "asks": {key: value for key, value in asks.items() if value},
        "lock": recipe.lock_path.name,
        "fingerprint": recipe.fingerprint(),
    }


if __name__ == "__main__":
    SAVED.write_bytes(json.dumps(worked_out(), indent=2).encode() + b"\n")
