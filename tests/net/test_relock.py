"""A build locks again only what a recipe's change can have touched."""

from dataclasses import replace

from stackbuild.base.files import sha256_of
from stackbuild.compat.plan import plan
from stackbuild.model.lock_json import read_lock, write_lock
from stackbuild.recipe.read import read_recipe
from stackbuild.resolve.conda.chooser import CondaRequest, reusable_python_files
from support.builder import ON_HOST
from support.packages import conda, deb, sdist, wheel


def lists_asked_for(mirror):
    paths, mirror.requests = mirror.paths, []
    return {
        path.split("/")[1].removesuffix("-security")
        for path in paths
        if "repodata" in path or "/dists/" in path
    }


def test_only_the_changed_part_is_looked_up(project, mirror):
    mirror.add(conda("zlib"), deb("jq"))
    project.build()
    assert lists_asked_for(mirror) == {"conda", "debian"}
    path = project.folder / "mine.lock.json"
    for more, asked in [
        ("pip: [six]\n", set()),
        ("pip: [six]\nconda: [zlib]\n", {"conda"}),
        ("pip: [six]\nconda: [zlib]\napt: [jq]\n", {"debian"}),
        ("pip: [six]\n", {"conda", "debian"}),
    ]:
        project.write(more)
        project.build()
        assert lists_asked_for(mirror) == asked
        quick = path.read_bytes()
        project("lock", "mine.yaml")
        assert lists_asked_for(mirror) == {"conda", "debian"}
        assert path.read_bytes() == quick


def test_a_changed_recipe_takes_the_security_updates_once(project, mirror):
    [fix] = mirror.add(deb("sudo", "1.0+deb12u1"), source="debian-security")
    path = project.folder / "mine.lock.json"
    project("lock", "mine.yaml", "--no-security")
    assert fix not in read_lock(path).base
    project.write("pip: [six]\n")
    project.build()
    assert fix in read_lock(path).base
    lists_asked_for(mirror)
    project.write("")
    project.build()
    assert (lists_asked_for(mirror), fix in read_lock(path).base) == (set(), True)


def test_the_catalogue_answers_for_a_recipe_that_asks_conda_nothing_more(tmp_path):
    (tmp_path / "mine.yaml").write_text("extends: tf-2.8-cpu\npip: [six]\n")
    recipe = read_recipe(tmp_path / "mine.yaml")
    lock, request = read_lock(recipe.parent.lock_path), CondaRequest.of(recipe, plan(recipe))
    answer = reusable_python_files(recipe, request, lock, tmp_path)
    assert {file.name for file in answer} == {"pip", "setuptools", "wheel"}
    assert not reusable_python_files(
        recipe, replace(request, specs=(*request.specs, "r")), lock, tmp_path
    )
    assert not reusable_python_files(recipe, request, replace(lock, conda=lock.conda[1:]), tmp_path)


def test_an_upgrade_builds_a_source_package_again(project, mirror, monkeypatch):
    """The first release built on the host's Python, so its wheels may lack a dependency."""
    for name, value in ON_HOST.items():
        monkeypatch.setenv(name, value)
    mirror.add(sdist("pure", depends=["extra"]), wheel("extra"))
    project.write("pip: [pure]\n")
    path = project.folder / "mine.lock.json"
    project("lock", "mine.yaml")
    right = read_lock(path)
    [built] = (file for file in right.wheels if file.name == "pure")
    lacking = wheel("pure").write(project.folder / "mine.wheels")
    wrong = replace(built, sha256=sha256_of(lacking), size=lacking.stat().st_size)
    others = (file for file in right.wheels if file.name not in ("pure", "extra"))
    write_lock(path, replace(right, wheels=(*others, wrong)))
    project("lock", "mine.yaml", "--upgrade")
    assert read_lock(path) == right
    assert sha256_of(lacking) == built.sha256
