"""What testing one image showed. It is published beside the image."""

import json
from dataclasses import asdict, dataclass
from typing import Any

FORMAT = 1


@dataclass(frozen=True)
class Report:
    digest: str
    size: int
    stackbuild: str
    """The version that built it."""
    checks: dict[str, str]
    """The status of each, on a machine with no GPU."""
    runs: dict[str, str]
    """As `served` gives it."""
    gpu: str | None = None
    """Whether it was tested on a GPU, in words. None if no GPU runner has seen it."""
    recipe: str | None = None
    """The recipe's path in its repository. Earlier reports lack it."""

    def to_json(self) -> bytes:
        return json.dumps({"format": FORMAT, **asdict(self)}).encode()


def read_report(content: bytes) -> Report | None:
    """None for another format, whose image is then built again."""
    document = json.loads(content)
    return Report(**document) if document.pop("format") == FORMAT else None


def served(audit: dict[str, Any]) -> dict[str, str]:
    """The compute capabilities that have each of an audit's verdicts."""
    runs: dict[str, list[str]] = {}
    for generation in audit["generations"]:
        runs.setdefault(generation["runs"], []).append(generation["capability"])
    return {verdict: " ".join(capabilities) for verdict, capabilities in runs.items()}
