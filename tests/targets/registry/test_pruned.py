"""`prune` beside a `pull` in another process, which is paused so that they surely overlap."""

import json
import sys

import pytest

from stackbuild.base.files import sha256_of
from support.pausing import paused_at

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="pauses a POSIX process group")


@pytest.mark.parametrize("step", ["arriving", "naming"])
def test_prune_during_a_pull_leaves_a_whole_image(
    machine, stack, open_registry, lab, cli, tmp_path, step
):
    ci, laptop, ref = machine(), machine(), f"{open_registry.host}/{lab}"
    image = stack(ci.store, 300_000, 400_000)
    assert ci("push", "tiny", ref).code == 0
    # At either step, the store holds blobs that no image names yet.
    renamed = {"arriving": image.layers[0].descriptor.sha256, "naming": r"index\.json .*"}[step]
    with paused_at(
        "os.rename", renamed, "pull", ref, "--json", env=laptop.env, cwd=tmp_path
    ) as pull:
        assert any(laptop.store.blobs.iterdir())
        pruned = cli("prune", "--all", "--json", home=laptop.store.home)
        output, _ = pull.communicate()
    assert pruned.json["error"]["code"] == "store-in-use"
    assert json.loads(output)["digest"] == image.digest

    assert laptop("prune", "--all").code == 0
    for layer in laptop.store.get("tiny").layers:
        assert sha256_of(laptop.store.blob_path(layer.digest)) == layer.descriptor.sha256
