"""Each project keeps its own image, home and lock."""

import shutil
from pathlib import Path

import pytest

from stackbuild.model.lock_json import read_lock
from stackbuild.recipe import catalogue
from stackbuild.recipe.read import read_recipe
from support.machine import BASE

SIX = BASE + "pip: [six]\n"


def build(lab, recipe, *options):
    built = lab("build", recipe, "--no-test", *options)
    return built["name"], built["digest"]


def used(lab, stack, **options):
    found = lab("sbom", stack, **options)
    return found["name"], found["digest"]


def forget_owners(lab):
    """Leaves the store as a release that recorded no owners would have."""
    shutil.rmtree(lab.store.home / "owners")


@pytest.fixture
def lab(machine):
    lab = machine()
    lab.write({"A/stack.yaml": BASE, "B/stack.yaml": SIX})
    return lab


def test_two_projects_with_one_file_name_keep_their_own_images(lab, machine):
    first, second = build(lab, "A/stack.yaml"), build(lab, "B/stack.yaml")
    assert (first[0], second[0]) == ("stack", "stack-b")
    assert "this project's image is named stack-b" in lab.said
    assert used(lab, "stack.yaml", cwd="A") == used(lab, "stack") == first
    assert used(lab, "stack.yaml", cwd="B") == used(lab, "stack-b") == second
    assert lab.error("sbom", "stack", cwd="B", code=2)["code"] == "ambiguous-stack"
    recipes = [Path(image["recipe"]) for image in lab("images")]
    assert recipes == [lab.folder / name / "stack.yaml" for name in "AB"]

    elsewhere = machine()
    shutil.copytree(lab.folder / "B", elsewhere.folder / "C")
    assert build(elsewhere, "C/stack.yaml") == ("stack", second[1])

    # The home that A leaves behind is not given to the next project.
    (lab.store.stack_folder("stack") / "home").mkdir(parents=True)
    lab("rm", "stack", "stack-b")
    assert (build(lab, "B/stack.yaml"), build(lab, "A/stack.yaml")) == (second, first)


def test_a_moved_project_keeps_its_image_and_a_copy_gets_its_own(lab):
    build(lab, "A/stack.yaml")
    second = build(lab, "B/stack.yaml")
    (lab.folder / "B").rename(lab.folder / "thesis")
    assert used(lab, "stack-b") == second
    lab.write({"thesis/stack.yaml": SIX + "env: {A: b}\n"})
    assert lab.error("sbom", "stack-b", cwd="thesis")["code"] == "image-stale"
    assert build(lab, "thesis/stack.yaml")[0] == "stack-b"
    shutil.copytree(lab.folder / "thesis", lab.folder / "论文")
    assert build(lab, "论文/stack.yaml")[0] == "stack-2"


def test_an_image_without_a_record_stays_with_the_project_that_built_it(lab):
    first = build(lab, "A/stack.yaml")
    forget_owners(lab)
    assert lab.error("sbom", "B/stack.yaml")["code"] == "not-built"
    assert build(lab, "B/stack.yaml")[0] == "stack-b"
    assert used(lab, "stack") == first
    lab.write({"A/stack.yaml": BASE + "env: {A: b}\n"})
    lab("lock", "A/stack.yaml")
    assert build(lab, "A/stack.yaml")[0] == "stack"


def test_a_file_named_like_a_catalogue_stack_does_not_take_its_image(lab, monkeypatch):
    monkeypatch.setattr(catalogue, "catalogue", lambda: {"stack": lab.folder / "A/stack.yaml"})
    assert build(lab, "B/stack.yaml")[0] == "stack-b"
    assert build(lab, "stack")[0] == "stack"


@pytest.mark.parametrize(
    ("one", "other", "named"),
    [("实验1", "测试1", ""), ("a b", "a-b", ""), ("gpu", "cpu", "name: paper\n")],
)
def test_recipes_of_one_name_in_one_folder_keep_their_own_locks(lab, one, other, named):
    lab.write({f"{one}.yaml": named + SIX, "environment.yml": "name: paper\n"})
    first = build(lab, f"{one}.yaml")
    assert (lab.folder / f"{first[0]}.lock.json").exists()
    lab.write({f"{other}.yaml": named + BASE})
    assert used(lab, f"{one}.yaml") == first
    second = build(lab, f"{other}.yaml")
    assert first[0] != second[0]
    assert build(lab, f"{one}.yaml", "--offline") == first
    assert build(lab, f"{other}.yaml", "--offline") == second
    locks = (read_lock(read_recipe(lab.folder / f"{x}.yaml").lock_path) for x in (one, other))
    assert ["six" in {file.name for file in lock.wheels} for lock in locks] == [True, False]


def test_read_only_projects_keep_their_own_locks_in_the_store(lab, monkeypatch):
    monkeypatch.setattr("stackbuild.resolve.lock_status.can_write_in", lambda folder: False)
    first, second = build(lab, "A/stack.yaml"), build(lab, "B/stack.yaml")
    assert build(lab, "A/stack.yaml", "--offline") == first
    # An earlier release kept the lock directly in `locks`.
    locks = lab.store.home / "locks"
    (path,) = (x for x in locks.glob("*/stack.lock.json") if "six" in x.read_text())
    path.rename(locks / path.name)
    assert build(lab, "B/stack.yaml", "--offline") == second


def test_import_replaces_only_an_earlier_build_of_the_same_stack(lab, machine):
    laptop = machine()

    def send(recipe, *options, code=0):
        lab("export", recipe, "--format", "oci", "-o", laptop.folder / "sent.tar")
        return laptop("import", "sent.tar", *options, code=code)

    first, second = build(lab, "A/stack.yaml"), build(lab, "B/stack.yaml")
    assert [send(f"{x}/stack.yaml")["name"] for x in "ABB"] == ["stack", "stack-2", "stack-2"]
    assert (used(laptop, "stack"), used(laptop, "stack-2")[1]) == (first, second[1])
    assert send("B/stack.yaml", "--name", "stack", code=2)["error"]["code"] == "name-taken"

    source = ("--label", "org.opencontainers.image.source=https://example.org/a")
    for recipe in (BASE, BASE + "env: {A: b}\n"):
        lab.write({"A/stack.yaml": recipe})
        newer = build(lab, "A/stack.yaml", *source)
        send("A/stack.yaml")
        assert used(laptop, "stack") == newer
    laptop("rm", "stack")
    assert send("B/stack.yaml", "--name", "stack")["name"] == "stack"
