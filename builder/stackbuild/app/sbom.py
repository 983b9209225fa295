"""Makes the software bill of materials of a stack."""

import json
from pathlib import Path
from typing import Any

from stackbuild.app.outputs import check_replaceable
from stackbuild.app.stacks import built_image
from stackbuild.app.workspace import Workspace, uses_store
from stackbuild.base.files import write_atomically
from stackbuild.model.image import Image
from stackbuild.targets.sbom.cyclonedx import cyclonedx
from stackbuild.targets.sbom.metadata import read_metadata


@uses_store
def make_sbom(workspace: Workspace, stack: str, path: Path | None) -> tuple[Image, dict[str, Any]]:
    """Returns the image and its CycloneDX document, which is also written to any `path`."""
    store = workspace.store
    if path:
        check_replaceable(path, "SBOM")
    image = built_image(stack, store)
    document = cyclonedx(
        image, store.lock_of(image), read_metadata(store, image, workspace.reporter)
    )
    if path:
        content = f"{json.dumps(document, indent=2)}\n".encode()
        if path.exists() and not path.is_file():  # A pipe or a device must not be replaced.
            path.write_bytes(content)
        else:
            write_atomically(path.resolve(), content)
    return image, document
