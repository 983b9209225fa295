"""Describes where a pulled image comes from, so that a later pull can tell its own stack."""

import re

from stackbuild.model.image import Image
from stackbuild.store.naming import IncomingImage
from stackbuild.store.store import Store
from stackbuild.targets.registry import blob_locations as sightings
from stackbuild.targets.registry.pull import Offer
from stackbuild.targets.registry.reference import DEFAULT_TAG, Reference


def arrival_of(offer: Offer, reference: Reference, store: Store) -> IncomingImage:
    """Returns the offer with its repository, and with its tag unless that is only a version.

    One repository may hold a tag for each of several stacks, whose locks may have one name.
    """
    repository = f"{reference.host}/{reference.repository}"
    tag = re.sub(r"-[0-9a-f]{12}$", "", reference.tag or DEFAULT_TAG)
    if tag not in (DEFAULT_TAG, offer.lock.name) and not re.match(r"v?[0-9]", tag):
        return IncomingImage(offer.image, offer.lock, f"{repository}:{tag}")

    def was_in_repository(image: Image) -> bool:
        seen = (sightings.holders(store, reference, layer.digest) for layer in image.layers)
        return all(reference.repository in repositories for repositories in seen)

    return IncomingImage(offer.image, offer.lock, repository, was_in_repository)
