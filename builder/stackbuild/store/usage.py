"""The space that each image takes, with its unpacked files."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from stackbuild.model.image import Image
from stackbuild.store.garbage import blobs_of, trees_of
from stackbuild.store.sizes import Sizes
from stackbuild.store.store import Store


@dataclass(frozen=True)
class Usage:
    image: Image
    disk: int
    shared: int
    """The part that another image has too."""

    @property
    def frees(self) -> int:
        return self.disk - self.shared


def usage_of(store: Store, images: Sequence[Image], sizes: Sizes) -> tuple[list[Usage], int]:
    """Each image's, and that of them all."""
    owned = [sizes.files([*blobs_of(store, x), *trees_of(store, x)]).keys() for x in images]
    owners = Counter(file for files in owned for file in files)
    each = [
        Usage(image, sizes.of(files), sizes.of(file for file in files if owners[file] > 1))
        for image, files in zip(images, owned, strict=True)
    ]
    return each, sizes.of(owners)
