"""Take package layers from the images that a build names, in place of downloading the packages.

Only an image's own word says what its layers hold. So a lent layer never enters the layer cache,
where other recipes would find it, and nothing in it runs or is compiled on the host.
"""

import json
import re
import zlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from stackbuild.archives.safety import read_limited
from stackbuild.archives.tar import read_tar
from stackbuild.archives.tar_writer import ListedFile
from stackbuild.base.files import read_text
from stackbuild.base.progress import Reporter
from stackbuild.build.packages.plan import BuiltLayer, LayerPlan, is_tied_to_python, owner_name
from stackbuild.model import places
from stackbuild.model.image import Image, Layer
from stackbuild.model.lock import LockedFile
from stackbuild.store.embedded import embedded_files
from stackbuild.store.store import Store

FORMAT = 1
_SIZE_LIMIT = 64 << 20


@dataclass(frozen=True)
class ReusedLayer:
    lender: str
    files: tuple[str, ...]
    """The sha256 of each package."""
    python: str | None
    """None where the layer suits any."""
    built: BuiltLayer
    bytecode: Layer | None


def layer_list(
    built: Mapping[LayerPlan, BuiltLayer], bytecode: Mapping[LayerPlan, Layer], python: str
) -> bytes:
    """What a borrower needs to know of each layer, so that it need not decode any."""
    entries = [
        {
            "diff_id": layer.layer.diff_id,
            "files": [file.sha256 for file in plan.files],
            "python": python if is_tied_to_python(plan, layer, python) else None,
            "bytecode": bytecode[plan].diff_id if plan in bytecode else None,
            "listing": dict(map(_without_target, layer.listing.items())),
            "left_out": list(map(_without_target, layer.left_out)),
        }
        for plan, layer in built.items()
        if _is_lendable(plan)
    ]
    return json.dumps({"format": FORMAT, "layers": entries}, separators=(",", ":")).encode()


def _without_target(entry: tuple[str, ListedFile]) -> tuple[str, tuple[str, int]]:
    path, listed = entry
    return path, (listed.owner, listed.checksum)


def _is_lendable(plan: LayerPlan) -> bool:
    """Debian's loader and Python run on the host, to compile bytecode."""
    runs_here = plan.kind == "debian" or any(file.name == "python" for file in plan.files)
    return not (runs_here or plan.omit or plan.links_to_follow)


def read_files(
    store: Store, built: BuiltLayer, pattern: re.Pattern[str], owner: str | None = None
) -> dict[str, bytes]:
    """Returns a layer's files whose paths in the prefix match, of one owner or of all."""
    wanted = {
        path[1:]: name
        for path, listed in built.listing.items()
        if owner in (None, listed.owner)
        and pattern.fullmatch(name := path.removeprefix(f"{places.PREFIX}/"))
    }
    if not wanted:
        return {}
    folder = store.unpacked_path(built.layer).resolve()
    # An image's links may lead anywhere on this machine, so none is followed.
    if all((folder / x).is_file() and (folder / x).resolve() == folder / x for x in wanted):
        read = {path: (folder / path).read_bytes() for path in wanted}
        if all(zlib.crc32(read[x]) == built.listing[f"/{x}"].checksum for x in wanted):
            return {name: read[path] for path, name in wanted.items()}
    found: dict[str, bytes] = {}
    with store.open_layer(built.layer) as stream:
        for member, content in read_tar(stream):
            if member.name in wanted:
                found[wanted[member.name]] = read_limited(content)
            if len(found) == len(wanted):
                break
    return found


class LayerSources:
    def __init__(self, store: Store, images: Sequence[Image], reporter: Reporter) -> None:
        self._store = store
        self._images = images
        self._reporter = reporter

    def loan(self, plan: LayerPlan, python: str) -> ReusedLayer | None:
        files = tuple(file.sha256 for file in plan.files)
        offers = self._loans if _is_lendable(plan) else []
        return next((x for x in offers if x.files == files and x.python in (None, python)), None)

    def read(self, file: LockedFile, pattern: re.Pattern[str]) -> dict[str, bytes] | None:
        """A package's files that match, by their paths in the prefix. None if no image has it."""
        if not (loan := next((x for x in self._loans if file.sha256 in x.files), None)):
            return None
        return read_files(self._store, loan.built, pattern, owner_name(file))

    @cached_property
    def _loans(self) -> list[ReusedLayer]:
        loans: list[ReusedLayer] = []
        for image in self._images:
            try:
                loans += list(self._offered_by(image))
            except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
                self._reporter.warn(
                    f"The image {image.name} cannot lend its layers, as Docker or another release "
                    "of stackbuild built it. They are made from the packages."
                )
        return loans

    def _offered_by(self, image: Image) -> Iterator[ReusedLayer]:
        path = embedded_files(self._store, image).layer_list
        document = json.loads(read_text(path, limit=_SIZE_LIMIT)) if path.exists() else {}
        if document.get("format") != FORMAT:
            raise ValueError("it has no list of layers in this format")
        layers = {x.diff_id: x for x in image.layers if self._store.blob_path(x.digest).exists()}
        for entry in document["layers"]:
            if layer := layers.get(entry["diff_id"]):
                listing = dict(map(_listed, entry["listing"].items()))
                built = BuiltLayer(layer, listing, list(map(_listed, entry["left_out"])))
                bytecode = layers.get(entry["bytecode"])
                yield ReusedLayer(
                    image.name, tuple(entry["files"]), entry["python"], built, bytecode
                )


def _listed(entry: tuple[str, tuple[str, int]]) -> tuple[str, ListedFile]:
    path, (owner, checksum) = entry
    return str(path), ListedFile(str(owner), int(checksum))
