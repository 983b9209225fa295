"""Puts a stack's image into the Docker engine."""

from stackbuild.app.stacks import built_image
from stackbuild.app.workspace import Workspace, uses_store
from stackbuild.model.image import Image
from stackbuild.targets.docker import engine


@uses_store
def load_into_docker(workspace: Workspace, stack: str) -> tuple[Image, str]:
    """Returns the image that was loaded, and its tag in the engine."""
    image = built_image(stack, workspace.store)
    return image, engine.load(workspace.store, image, workspace.reporter)
