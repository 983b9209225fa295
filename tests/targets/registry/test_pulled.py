"""A pulled image, through each command that takes a built one."""

import pytest

from support.wsl import Windows, needs_stand_in

pytestmark = [pytest.mark.real, needs_stand_in]


@pytest.fixture
def small(real_stack):
    """The real stack's Debian and Python. Without the framework, its test fails, but quickly."""
    steps = zip(real_stack.image.layers, real_stack.image.config["history"], strict=True)
    return [layer for layer, step in steps if "(wheel)" not in step["created_by"]]


def test_a_pulled_image_serves_as_the_built_one(
    real_stack, small, machine, open_registry, lab, tmp_path, monkeypatch, cli
):
    builder, laptop = machine(), machine()
    for layer in small:
        builder.store.add_blob(
            layer.digest, [real_stack.store.blob_path(layer.digest).read_bytes()]
        )
    name = real_stack.image.name
    built = builder.store.save(name, real_stack.image.config | {"history": []}, small)
    laptop.store.home.mkdir()
    (laptop.store.home / "cache").symlink_to(real_stack.settings.cache)
    monkeypatch.chdir(tmp_path)
    reference = f"{open_registry.host}/{lab}/stack"
    assert builder("push", name, reference).code == 0
    assert laptop("pull", reference).json["digest"] == built.digest

    assert laptop("sbom", name).json == builder("sbom", name).json
    audited = laptop("audit", name, "--gpu", "none")
    assert (audited.code, audited.json["missing"]) == (0, [])
    assert laptop("export", name, "--format", "oci", "-o", "x.tar").json["digest"] == built.digest

    tested = laptop("test", name, "--runtime", "sandbox")
    if tested.json.get("error", {}).get("code") == "no-runtime":
        pytest.skip(tested.message)
    statuses = {check["name"]: check["status"] for check in tested.json["checks"]}
    assert (statuses["python"], statuses["framework"]) == ("passed", "failed")
    ran = cli("run", name, "--", "python", "-c", "print(6 * 7)", home=laptop.store.home)
    assert ran.stdout == "42\n"

    windows = Windows(tmp_path / "windows")
    installed = laptop("wsl", "install", name, **windows.env)
    assert installed.json["digest"] == built.digest
    inside = {check["name"]: check["status"] for check in installed.json["checks"]}
    assert (inside["python"], inside["framework"]) == ("passed", "failed")
