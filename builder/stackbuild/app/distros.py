"""Opens a WSL distro as a runtime, and checks that it holds the build that the user means."""

from stackbuild.app.recipes import load_recipe
from stackbuild.app.stacks import built_image, image_name, recipe_behind
from stackbuild.app.workspace import Workspace
from stackbuild.base.errors import StackbuildError
from stackbuild.base.files import is_file
from stackbuild.model.lock import Lock
from stackbuild.model.recipe import Recipe
from stackbuild.resolve.lock_status import has_current_wheels, matching_lock
from stackbuild.runtime.protocol import Runtime
from stackbuild.targets.wsl.runtime import WslRuntime, not_installed, open_distro, update_hint


def open_distro_alone(workspace: Workspace, stack: str) -> Runtime:
    """Opens the distro that STACK means, when the store has no image of that name."""
    store, name = workspace.store, image_name(stack, workspace.store)
    if not (opened := open_distro(name, store, workspace.reporter)):
        try:
            built_image(stack, store)  # This raises with suggestions if the name is mistyped.
        except StackbuildError as error:
            if error.code != "not-built":
                raise
        raise not_installed(stack)
    path = recipe_behind(stack, store)
    if is_file(path) and not _is_built_from(load_recipe(path, store), opened.lock()):
        raise stale_distro(opened, stack)
    # A distro that is asked for by its own name may be an older build that is kept on purpose.
    if (latest := store.find(opened.image.name)) and latest.digest != opened.image.digest:
        behind = f"The distro {name} does not hold the latest build of {latest.name}."
        workspace.reporter.warn(f"{behind} {update_hint(latest.name, name)}")
    return opened


def stale_distro(opened: Runtime, stack: str) -> StackbuildError:
    assert isinstance(opened, WslRuntime)
    distro = opened.distro
    message = f"The distro {distro} holds another build of {opened.image.name}."
    return StackbuildError("image-stale", message, update_hint(stack, distro))


def _is_built_from(recipe: Recipe, installed: Lock) -> bool:
    """Compares all but Debian's packages, which apt may have changed in a distro."""
    lock = matching_lock(recipe) or installed
    return (
        recipe.fingerprint() == installed.recipe_fingerprint
        and (lock.conda, lock.wheels) == (installed.conda, installed.wheels)
        and has_current_wheels(installed, recipe, recipe.wheels_folder)
    )
