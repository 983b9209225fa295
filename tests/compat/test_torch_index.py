"""PyTorch's own wheel index: its address, and what is offered when it cannot be reached."""

import re
from dataclasses import replace
from pathlib import Path

import pytest

from stackbuild.compat.alternatives import other_sources_hint
from stackbuild.compat.plan import plan
from stackbuild.compat.selection import select
from stackbuild.compat.torch_index import index_of_wheel, is_pytorch_index
from stackbuild.compat.verdict import facts_verdict
from stackbuild.model.recipe import Recipe
from stackbuild.recipe.listing import catalogue_recipes
from stackbuild.recipe.read import find_recipe

PUBLIC = "https://download.pytorch.org/whl"
MIRROR = "https://example.org/torch"


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        (PUBLIC, True),
        (f"{PUBLIC}/lts/1.8/cu111/", True),
        ("https://me:secret@EXAMPLE.org/torch/cu111", True),
        (f"{MIRROR}-private", False),
        ("https://example.org/simple", False),
        ("https://download.pytorch.org.example.org/whl/cpu", False),
        ("https://[", False),
    ],
)
def test_only_the_public_address_and_the_setting_count_as_pytorchs(monkeypatch, url, expected):
    monkeypatch.setenv("STACKBUILD_TORCH_INDEX", f"{MIRROR}/")
    assert is_pytorch_index(url) is expected


@pytest.mark.parametrize(
    ("version", "folder"),
    [("1.9.1+cu111", "cu111"), ("1.8.2+cu111", "lts/1.8/cu111"), ("2.99.0+cu140", "cu140")],
)
def test_a_locked_wheel_tells_its_folder(monkeypatch, version, folder):
    monkeypatch.delenv("STACKBUILD_TORCH_INDEX")
    assert index_of_wheel("torch", version) == f"{PUBLIC}/{folder}"
    assert index_of_wheel("mine", version) is None


@pytest.mark.parametrize(
    ("framework", "capability"),
    [
        ("torch==1.4.0+cu92", "7.5"),
        ("torch==1.8.2+cu111", "8.6"),
        ("torch==1.12.1+cu113", "8.6"),
        ("torch==2.7.1+cu128", "12.0"),
        ("torch==2.16.0+cpu", None),
    ],
)
def test_the_offered_lines_give_a_build_from_elsewhere_for_the_same_gpu(framework, capability):
    recipe = Recipe("mine", Path("mine.yaml"), framework=framework)
    hint = other_sources_hint(recipe, plan(recipe), catalogue_recipes())
    edited = replace(recipe, **dict(re.findall(r"`(\w+): (\S+)`", hint)))
    entry = find_recipe(re.search(r"`stackbuild build (\S+)`", hint)[1])
    assert entry.lock_path.exists()
    for other in (edited, entry):
        assert plan(other).index is None
        assert not capability or facts_verdict(select(other), capability) in ("native", "jit")


def test_the_offer_says_what_becomes_of_the_companions():
    recipe = find_recipe("torch-1.8-lts-cu111")
    hint = other_sources_hint(recipe, plan(recipe), catalogue_recipes())
    assert "list torchvision without a version; remove torchaudio" in hint
