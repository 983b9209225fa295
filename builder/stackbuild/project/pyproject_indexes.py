"""Turns the indexes that pyproject.toml names for uv, Poetry and PDM into pip's options."""

from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any

from stackbuild.project.pip_options import unusable_source

_UV_OPTIONS = ("index-url", "extra-index-url", "find-links")


def index_options(tool: Mapping[str, Any], used: Collection[str], path: Path) -> Iterator[str]:
    """Yields an option for each index that may supply a package.

    `used` holds the names of the indexes that the project ties a requirement to.
    """
    uv = tool.get("uv", {})
    tables = [*uv.get("index", []), *tool.get("poetry", {}).get("source", [])]
    tables += tool.get("pdm", {}).get("source", [])
    addressed = {table.get("name", "").lower() for table in tables if "url" in table}
    wanted = {name.lower() for name in used}
    for table in tables:
        name = table.get("name", "").lower()
        if name in wanted or not (table.get("explicit") or table.get("priority") == "explicit"):
            wanted.add(name)
            is_flat = table.get("format") == "flat" or table.get("type") == "find_links"
            if "url" in table:
                yield f"{'--find-links' if is_flat else '--index-url'} {table['url']}"
    if unknown := sorted(wanted - addressed - {"pypi"}):
        problem = f"{path} uses the index `{unknown[0]}`, and does not give its address."
        raise unusable_source(problem, "Add its `url` to the file.")
    for settings in (uv, uv.get("pip", {})):
        for key in _UV_OPTIONS:
            values = settings.get(key, [])
            yield from (f"--{key} {x}" for x in ([values] if isinstance(values, str) else values))
        if settings.get("no-index"):
            yield "--no-index"
