"""Reads the data files in facts/."""

from functools import cache
from pathlib import Path
from typing import Any

from stackbuild.base import toml

FACTS = Path(__file__).with_name("facts")


@cache
def table(name: str) -> dict[str, Any]:
    return toml.loads((FACTS / f"{name}.toml").read_text(encoding="utf-8"))
