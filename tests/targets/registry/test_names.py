"""A pull updates its own stack, and replaces no other of the same name."""

from dataclasses import replace

import pytest

from stackbuild.model import places
from stackbuild.model.lock_json import lock_to_json
from support.distro import tar_of
from support.locks import lock_of


@pytest.mark.parametrize("places_of", [("a", "b"), ("all:tiny", "all:tiny-b")])
def test_each_repository_updates_its_own_image(machine, mirror, registry, lab, places_of):
    ci, laptop = machine(registry.env), machine(registry.env)
    one, other = (f"{registry.host}/{lab}/{place}" for place in places_of)

    def publish(reference, recipe):
        lock = replace(lock_of(mirror, name="tiny"), recipe_fingerprint=recipe * 64)
        content = tar_of({places.LOCK[1:]: lock_to_json(lock).encode()})
        layer = ci.store.add_layer(lambda sink: sink.write(content))
        ci.store.save("tiny", {"architecture": "amd64", "os": "linux", "config": {}}, [layer])
        return ci("push", "tiny", reference).json["digest"]

    def stored():
        return {image.name: image.digest for image in laptop.store.images()}

    first, second = publish(one, "1"), publish(other, "2")
    laptop("pull", one)
    assert "this one is named tiny-2" in laptop("pull", other).stderr
    assert laptop("pull", other, "--name", "tiny").error == "name-taken"
    assert stored() == {"tiny": first, "tiny-2": second}

    (laptop.store.home / "owners/tiny.json").unlink()  # An earlier release kept no record.
    first, second = publish(one, "3"), publish(other, "4")
    laptop("pull", other)
    laptop("pull", one)
    assert stored() == {"tiny": first, "tiny-2": second}
