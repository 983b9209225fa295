"""push and pull."""

from typing import TYPE_CHECKING

import click

from stackbuild.base.progress import Reporter
from stackbuild.base.settings import Settings, load_settings
from stackbuild.base.units import in_bytes
from stackbuild.cli.output import json_option, print_result
from stackbuild.cli.terminal import Terminal

if TYPE_CHECKING:
    from stackbuild.model.image import Image

_TRIAL_SECONDS = 5

name_option = click.option("--name", help="What to call it here. By default, the stack's own name.")
plain_http_option = click.option(
    "--plain-http", is_flag=True, help="Reach the registry without TLS, on a network you trust."
)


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
    from stackbuild.app.stacks import built_image
    from stackbuild.store.store import Store
    from stackbuild.targets.registry import push as pushing
    from stackbuild.targets.registry.connection import Connection
    from stackbuild.targets.registry.reference import parse_reference

    settings, terminal = load_settings(), Terminal()
    store = Store(settings)
    with store.in_use():
        image = built_image(stack, store, terminal)
        reference = parse_reference(ref or image.name)
        if reference.digest:
            raise click.UsageError("An image brings its own digest, so REF takes only a tag.")
        connection = Connection(reference.host, settings, terminal, plain_http)
        pushed = pushing.push(store, image, connection, reference, terminal)
    result = {"name": image.name, "digest": image.digest, "size": image.size}
    result |= {"reference": str(reference), "tags": pushed.tags, "moved": pushed.moved}
    sentence = (
        f"Pushed {image.name} ({in_bytes(pushed.moved)} sent of {in_bytes(image.size)}) as\n"
        f"  {reference}\n  {reference.host}/{reference.repository}:{pushed.tags[1]}"
    )
    print_result(result, sentence, as_json=as_json)


@click.command()
@click.argument("ref")
@name_option
@plain_http_option
@json_option
def pull(ref: str, name: str | None, plain_http: bool, as_json: bool) -> None:
    """Get a stack from a registry. A pull that was cut off carries on where it stopped.

    REF is like registry.example.org/lab/NAME[:TAG]. With STACKBUILD_REGISTRY set, NAME is enough.
    """
    image, moved = _pull(ref, name, load_settings(), Terminal(), plain_http)
    result = {"name": image.name, "digest": image.digest, "size": image.size, "moved": moved}
    sentence = (
        f"Pulled {image.name} ({in_bytes(image.size)}, {image.digest[:19]}). "
        f"Try `stackbuild test {image.name}`."
    )
    print_result(result, sentence, as_json=as_json)


def pull_image(
    ref: str, settings: Settings, reporter: Reporter, *, plain_http: bool = False
) -> "Image":
    return _pull(ref, None, settings, reporter, plain_http)[0]


def _pull(
    ref: str, name: str | None, settings: Settings, reporter: Reporter, plain_http: bool
) -> tuple["Image", int]:
    from stackbuild.store.home_packages import settle_home
    from stackbuild.store.naming import checked_name, receive
    from stackbuild.store.store import Store
    from stackbuild.targets.registry.arrival import arrival_of
    from stackbuild.targets.registry.connection import Connection
    from stackbuild.targets.registry.pull import Puller
    from stackbuild.targets.registry.reference import parse_reference
    from stackbuild.targets.registry.repository import Repository

    reference, store = parse_reference(ref), Store(settings)
    chosen = name and checked_name(name)
    connection = Connection(reference.host, settings, reporter, plain_http)
    puller = Puller(store, Repository(connection, reference.repository), reference, reporter)
    with store.in_use():
        offer = puller.offer()
        name = receive(arrival_of(offer, reference, store), chosen, store, reporter)
        if lacking := puller.lacking(offer):
            reporter.note(f"Downloading {in_bytes(lacking)} of {in_bytes(offer.image.size)}")
            _warn_if_nothing_runs(settings, reporter)
        earlier = next((image for image in store.images() if image.name == name), None)
        image = puller.complete(offer, name)
        settle_home(store, image, reporter)
    if earlier and earlier.digest != image.digest:
        reporter.note(
            f"This replaced another image named {name} ({earlier.digest[:19]}). "
            "Your files in the stack stay."
        )
    return image, puller.moved


def _warn_if_nothing_runs(settings: Settings, reporter: Reporter) -> None:
    from stackbuild.doctor.readiness import docker_readiness, sandbox_readiness

    sandbox = sandbox_readiness(settings, _TRIAL_SECONDS)
    if sandbox and sandbox.ready is False and docker_readiness().ready is False:
        reporter.warn(f"No stack can run here yet. {sandbox.detail}\n{sandbox.fix}")


COMMANDS = (push, pull)
