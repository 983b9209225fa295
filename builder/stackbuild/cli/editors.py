"""editor: a stack as an interpreter and a kernel for other programs."""

import shlex
import sys
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import click

from stackbuild.base.settings import load_settings
from stackbuild.cli.jupyter import runtime_with_ports
from stackbuild.cli.output import json_option, print_result
from stackbuild.cli.work import Work, open_work, work_options
from stackbuild.model import places

if TYPE_CHECKING:
    from stackbuild.editors.register import Registration
    from stackbuild.targets.wsl.runtime import InWsl

_DIRECTIONS = """\
{name} is ready for editors. Its interpreter is
  {path}

PyCharm  Add Interpreter > Add Local Interpreter > an existing Python, and paste that path.
VS Code  Python: Select Interpreter > Enter interpreter path, and paste it.
         In a notebook: Select Kernel > Jupyter Kernel > {name} (stackbuild).
Jupyter  Choose the kernel {name} (stackbuild), or give --kernel {kernel}.
Spyder   It takes no script for an interpreter, so start a kernel for it in your project:
           {python} -m pip install 'spyder-kernels==VERSION'
           {python} -m spyder_kernels.console -f ./spyder.json
         Help > Dependencies gives VERSION. Then Consoles > Connect to an existing kernel.

To undo this: stackbuild editor {name} --remove"""

_IN_DISTRO = """\
Editors open the distro {distro} themselves, so there is nothing to register. Its interpreter is
  {path}

VS Code  Install the WSL extension, then WSL: Connect to WSL using Distro > {distro}.
         Python: Select Interpreter, and choose that path.
PyCharm  Add Interpreter > On WSL > {distro} > System Interpreter, and paste that path.
Jupyter  stackbuild jupyter {distro}{option}"""


@click.command()
@click.argument("stack")
@click.option("--remove", is_flag=True, help="Take the interpreter and the kernel away again.")
@work_options
@json_option
def editor(stack: str, remove: bool, as_json: bool, **options: Any) -> None:
    """Give PyCharm, VS Code, Spyder or your own Jupyter a stack's Python.

    The options for the runtime, GPUs, folders and variables hold for every later start.
    """
    from stackbuild.editors.interpreter import link_library
    from stackbuild.editors.kernel import kernel_for
    from stackbuild.editors.register import refuse_foreign_kernelspec, register, registration
    from stackbuild.targets.wsl.runtime import InWsl

    if remove:
        _remove(stack, as_json)
        return
    options["runtime"] = runtime_with_ports("editor", options["runtime"])
    work = open_work(stack, (), **options)
    if isinstance(work.runtime, InWsl):
        _point_to_distro(work.runtime, as_json)
        return
    store, image, settings = work.runtime.store, work.runtime.image, work.runtime.settings
    entry = registration(image.name, store)
    refuse_foreign_kernelspec(entry)
    # Done now, as an editor gives its interpreter only seconds to answer.
    kernel_for(work.runtime)
    link_library(store, image)
    register(entry, _as_arguments(work, options), settings)
    document = {
        "name": entry.name,
        "interpreter": str(entry.interpreter),
        "kernel": entry.kernel,
        "kernelspec": str(entry.kernelspec),
    }
    print_result(document, _directions(entry), as_json=as_json)


def _point_to_distro(runtime: "InWsl", as_json: bool) -> None:
    distro, path = runtime.account.distro, f"{places.SYSTEM_COMMANDS}/python"
    option = "" if sys.platform == "win32" else " --runtime wsl"
    document = {"name": runtime.image.name, "interpreter": path, "distro": distro}
    directions = _IN_DISTRO.format(distro=distro, path=path, option=option)
    print_result(document | {"kernel": None, "kernelspec": None}, directions, as_json=as_json)


def _as_arguments(work: Work, options: dict[str, Any]) -> list[str]:
    """The work options, in a form that means the same in any folder."""
    return [
        *(f"--{name}={options[name]}" for name in ("runtime", "gpus") if options[name]),
        *(
            f"--volume={mount.source}:{mount.target}:{'rw' if mount.writable else 'ro'}"
            for mount in work.request.mounts
        ),
        *(f"--env={variable}" for variable in options["variables"]),
    ]


def _directions(entry: "Registration") -> str:
    path = str(entry.interpreter)
    return _DIRECTIONS.format(
        name=entry.name, path=path, python=shlex.quote(path), kernel=entry.kernel
    )


def _remove(stack: str, as_json: bool) -> None:
    from stackbuild.app.stacks import stored_name
    from stackbuild.editors.register import registration, unregister
    from stackbuild.recipe.read import is_name
    from stackbuild.store.store import Store

    store = Store(load_settings())
    # The image may have been removed first.
    is_known = is_name(stack) and store.stack_folder(stack).is_dir()
    name = stack if is_known else stored_name(stack, store)
    removed = [str(path) for path in unregister(registration(name, store))]
    sentence = f"Removed {' and '.join(removed)}." if removed else f"{name} was not registered."
    print_result({"name": name, "removed": removed}, sentence, as_json=as_json)


@click.command(hidden=True)
@click.argument("stack")
@click.argument("arguments", nargs=-1)
@click.option("--kernel", "as_kernel", is_flag=True)
@work_options
def launch(stack: str, arguments: tuple[str, ...], as_kernel: bool, **options: Any) -> int:
    """What the launchers from `editor` run. Those on users' disks depend on this command line."""
    from stackbuild.editors.interpreter import for_editor, link_library, with_python
    from stackbuild.editors.kernel import kernel_for

    # A launcher names its image exactly, whatever the editor's current folder holds.
    work = open_work(stack, (), **options, is_exact=True)
    store, image = work.runtime.store, work.runtime.image
    request = for_editor(work.request, arguments, work.runtime.settings)
    if as_kernel:
        kernel = kernel_for(work.runtime)
        command, mounts = (*kernel.command, *arguments), (*request.mounts, *kernel.mounts)
        return work.runtime.attach(replace(request, command=command, mounts=mounts))
    link_library(store, image)
    return work.runtime.attach(with_python(request, arguments, store, image.name))


COMMANDS = (editor, launch)
