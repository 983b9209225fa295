"""sbom."""

import json
from pathlib import Path

import click

from stackbuild.app.outputs import check_replaceable
from stackbuild.base.files import write_atomically
from stackbuild.base.settings import load_settings
from stackbuild.cli.output import json_option, print_json, print_result
from stackbuild.cli.terminal import Terminal


@click.command()
@click.argument("stack")
@click.option(
    "-o",
    "--output",
    "path",
    metavar="FILE",
    type=click.Path(dir_okay=False, path_type=Path),
    help="The file to write, in place of stdout.",
)
@json_option
def sbom(stack: str, path: Path | None, as_json: bool) -> None:
    """List a built or pulled stack's packages, hashes and licences as CycloneDX JSON."""
    from stackbuild.app.stacks import built_image
    from stackbuild.store.store import Store
    from stackbuild.targets.sbom.cyclonedx import cyclonedx
    from stackbuild.targets.sbom.metadata import survey

    path = None if path == Path("-") else path
    if path:
        check_replaceable(path, "SBOM")
    store, terminal = Store(load_settings()), Terminal()
    with store.in_use():
        image = built_image(stack, store, terminal)
        document = cyclonedx(image, store.lock_of(image), survey(store, image, terminal))
    count = len(document["components"])
    result = {"name": image.name, "digest": image.digest, "components": count}
    if path is None:
        print_json(result | {"sbom": document} if as_json else document)
        return
    content = f"{json.dumps(document, indent=2)}\n".encode()
    if path.exists() and not path.is_file():  # A pipe or a device must not be replaced.
        path.write_bytes(content)
    else:
        write_atomically(path.resolve(), content)
    sentence = f"Wrote {path}, with the {count} components of {image.name}."
    print_result(result | {"path": str(path)}, sentence, as_json=as_json)


COMMANDS = (sbom,)
