"""Defines the `push` and `pull` commands."""

import click

from stackbuild.app.registry import pull_stack, push_stack
from stackbuild.base.units import format_size
from stackbuild.cli.options import image_name_option, json_option, plain_http_option
from stackbuild.cli.output import print_result
from stackbuild.cli.terminal import open_workspace


@click.command()
@click.argument("stack")
@click.argument("ref", required=False)
@plain_http_option
@json_option
def push(stack: str, ref: str | None, plain_http: bool, as_json: bool) -> None:
    """Send a built stack to a registry, with a moving tag and an immutable one.

    REF is like registry.example.org/lab/NAME[:TAG]. With STACKBUILD_REGISTRY set, it may be left
    out.
    """
    image, reference, pushed = push_stack(open_workspace(), stack, ref, plain_http=plain_http)
    result = {"name": image.name, "digest": image.digest, "size": image.size}
    result |= {"reference": str(reference), "tags": pushed.tags, "moved": pushed.uploaded_bytes}
    sentence = (
        f"Pushed {image.name} ({format_size(pushed.uploaded_bytes)} sent"
        f" of {format_size(image.size)}) as\n"
        f"  {reference}\n  {reference.host}/{reference.repository}:{pushed.tags[1]}"
    )
    print_result(result, sentence, as_json=as_json)


@click.command()
@click.argument("ref")
@image_name_option
@plain_http_option
@json_option
def pull(ref: str, name: str | None, plain_http: bool, as_json: bool) -> None:
    """Get a stack from a registry. A pull that was cut off carries on where it stopped.

    REF is like registry.example.org/lab/NAME[:TAG]. With STACKBUILD_REGISTRY set, NAME is enough.
    """
    image, moved = pull_stack(open_workspace(), ref, name, plain_http=plain_http)
    result = {"name": image.name, "digest": image.digest, "size": image.size, "moved": moved}
    sentence = (
        f"Pulled {image.name} ({format_size(image.size)}, {image.digest[:19]}). "
        f"Try `stackbuild test {image.name}`."
    )
    print_result(result, sentence, as_json=as_json)


COMMANDS = (push, pull)
