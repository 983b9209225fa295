"""The recipes and locks that ship."""

import re
import shutil

import pytest

from stackbuild.compat.plan import plan
from stackbuild.recipe.catalogue import catalogue
from stackbuild.recipe.read import read_recipe
from stackbuild.resolve.lock_status import matching_lock
from support.mirror import Mirror, debian_base
from support.packages import conda, wheel

# Each with its folder in PyTorch's index, its Python, and torch, torchvision and torchaudio.
FROM_TORCHS_INDEX = {
    "torch-1.4-cu92": ("cu92", "3.7", "1.4.0+cu92", "0.5.0+cu92", "0.4.0"),
    "torch-1.6-cu92": ("cu92", "3.8", "1.6.0+cu92", "0.7.0+cu92", "0.6.0"),
    "torch-1.8-lts-cu111": ("lts/1.8/cu111", "3.8", "1.8.2+cu111", "0.9.2+cu111", "0.8.2"),
}
LOCKED = [name for name in catalogue() if name not in FROM_TORCHS_INDEX]


@pytest.mark.parametrize("name", LOCKED)
def test_a_lock_matches_its_recipe_its_name_and_todays_facts(name):
    recipe = read_recipe(catalogue()[name])
    lock, stack = matching_lock(recipe), plan(recipe)

    assert lock.name == name
    assert name.endswith(f"-cu{lock.cuda.replace('.', '')}" if lock.cuda else "-cpu")
    assert lock.version.startswith(name.split("-")[1] + ".")
    for fact in ("distribution", "python", "cuda", "cudnn", "libraries"):
        assert getattr(lock, fact) == getattr(stack, fact)
    assert "://" not in recipe.lock_path.read_text(encoding="utf-8")


@pytest.mark.parametrize("name", LOCKED)
def test_cuda_comes_from_one_source_at_most(name):
    lock = matching_lock(read_recipe(catalogue()[name]))
    from_conda = any(file.name in ("cudatoolkit", "cudnn") for file in lock.conda)
    from_wheels = any(re.match(r"nvidia-(cu(?!da-nvcc)|nccl)", file.name) for file in lock.wheels)
    assert from_conda + from_wheels <= bool(lock.cuda)


def test_every_stack_shares_one_debian_base():
    assert len({matching_lock(read_recipe(catalogue()[name])).base for name in LOCKED}) == 1


@pytest.mark.parametrize("name", FROM_TORCHS_INDEX)
def test_an_unlocked_entry_builds_from_torchs_index(cli, mirror, tmp_path, name):
    folder, python, torch, vision, audio = FROM_TORCHS_INDEX[name]
    recipe = shutil.copy(catalogue()[name], tmp_path)
    tools = [conda(tool) for tool in ("pip", "setuptools", "bubblewrap")]
    mirror.add(conda("micromamba", extension=".tar.bz2"))
    public = torch.partition("+")[0]
    mirror.add(*debian_base(), *tools, conda("python", f"{python}.1"), wheel("torch", public))

    with Mirror(json_pages=False, upload_dates=False) as index:
        companions = {"torchvision": vision, "torchaudio": audio}
        wheels = [wheel(*pair, depends=[f"torch=={public}"]) for pair in companions.items()]
        expected = index.add(wheel("torch", torch), *wheels, source="index")
        for file in expected:
            page = f"/whl/{folder}/{file.name}/"
            link = f'<a href="/index-files/{file.path}#sha256={file.sha256}">{file.path}</a>'
            index.pages[page] = link.replace("+", "%2B", 1)
        env = mirror.env | {"STACKBUILD_TORCH_INDEX": f"{index.url}/whl"}
        built = cli("build", recipe, "--no-test", env=env)

    assert built.returncode == 0, built.stderr
    assert matching_lock(read_recipe(tmp_path / f"{name}.yaml")).wheels == tuple(
        sorted(expected, key=lambda file: file.name)
    )


def test_an_unreachable_index_leads_to_another_source_before_any_list_is_read(
    cli, mirror, tmp_path
):
    recipe = shutil.copy(catalogue()["torch-1.8-lts-cu111"], tmp_path)
    error = cli("lock", recipe, "--json", env=mirror.env).json["error"]
    assert error["code"] == "index-unreachable"
    assert "`stackbuild build torch-1.9-cu111`" in error["hint"]
    assert not any("repodata" in path or "/dists/" in path for path in mirror.paths)


def test_the_base_has_debians_security_updates():
    base = matching_lock(read_recipe(catalogue()[LOCKED[0]])).base
    assert "debian-security" in {file.source for file in base}


@pytest.mark.parametrize("name", LOCKED)
def test_no_entry_needs_a_sandbox_to_be_assembled(name):
    lock = matching_lock(read_recipe(catalogue()[name]))
    assert not any([lock.run, lock.extensions, lock.install_scripts and lock.debian])
