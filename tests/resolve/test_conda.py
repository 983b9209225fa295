import re

import pytest
import zstandard

from stackbuild.base.errors import InputError
from support.locking import conda_python, versions
from support.packages import conda, wheel


def test_only_a_cuda_stack_gets_cuda_builds(lock, mirror, monkeypatch):
    monkeypatch.setenv("CONDA_OVERRIDE_CUDA", "12")
    mirror.add(conda("boost", "1"), conda("boost", "2", depends=["cudatoolkit"]))
    mirror.add(conda("boost", "3", depends=["__cuda >=11"]), conda("cudatoolkit", "11.2"))
    assert versions(lock("conda: [boost]").conda)["boost"] == "1"
    assert versions(lock("conda: [boost]", cuda="11.2").conda)["boost"] == "3"


def test_the_stack_gets_debians_glibc_and_the_sandbox_an_old_one(lock, mirror):
    for name in ("codec", "bubblewrap"):
        mirror.add(conda(name, "2", depends=["__glibc >=2.34"]))
        mirror.add(conda(name, "3", depends=["__glibc >=2.39"]))
    locked = lock("conda: [codec]")
    assert versions(locked.conda) == {"codec": "2", "python": "3.8.1"}
    assert versions(locked.sandbox) == {"bubblewrap": "1.0"}


def test_a_compressed_package_list_is_used_where_there_is_one(lock, mirror):
    path = "/conda/linux-64/repodata.json"
    mirror.files[f"{path}.zst"] = zstandard.compress(mirror.content(path, "")[0])
    assert versions(lock().conda) == {"python": "3.8.1"}
    assert path not in mirror.paths


@pytest.mark.parametrize("extension", [".conda", ".tar.bz2"])
def test_conda_owns_its_distributions_and_wheels_fill_their_needs(lock, mirror, extension):
    package = conda_python("pyarray", "1.9", name="Array", requires=["six"], extension=extension)
    mirror.add(package, wheel("six"))
    locked = lock("conda: [pyarray]", fragile=("array",))
    assert versions(locked.wheels) == {"frame-cpu": "2.0", "six": "1.0"}
    assert "array==1.9.*" in locked.constraints


def test_conda_can_supply_the_framework_in_egg_form(lock, mirror):
    folder = "lib/python3.8/site-packages/frame_cpu-2.0.1-py3.8.egg-info"
    files = {
        f"{folder}/PKG-INFO": "Name: frame-cpu\nVersion: 2.0.1\n",
        f"{folder}/requires.txt": "array\n\n[docs]\nsphinx\n",
    }
    mirror.add(conda("pyframe", "2.0.1", files, depends=["python"]))
    locked = lock(conda=("python 3.8.*", "pyframe"), pip=())
    assert (locked.version, versions(locked.wheels)) == ("2.0.1", {"array": "1.4.2"})


def test_a_companion_comes_from_conda_when_its_wheel_refuses_condas_framework(lock, mirror):
    mirror.add(conda_python("pyframe", "2.0.post3", name="frame-cpu"), conda_python("vision", "1"))
    mirror.add(wheel("vision", depends=["frame-cpu==2.0"]), wheel("models", depends=["vision"]))
    locked = lock("pip: [models]", conda=("pyframe",), pip=(), companions=("vision",))
    assert "vision" in versions(locked.conda)
    assert versions(locked.wheels) == {"models": "1.0"}


@pytest.mark.parametrize("conda_version", ["2.0", "2.0.post3"])
def test_a_compiled_companion_never_comes_from_pypi_beside_condas_framework(
    lock, mirror, conda_version
):
    mirror.add(conda_python("pyframe", conda_version, name="frame-cpu"))
    mirror.add(wheel("vision", depends=["frame-cpu==2.0"], tag="cp38-cp38-manylinux1_x86_64"))
    stack = {"conda": ("pyframe",), "pip": (), "companions": ("vision",)}
    with pytest.raises(InputError, match="conda-forge has no vision for it"):
        lock("pip: [vision]", **stack)

    mirror.add(conda_python("vision", "1"))
    locked = lock("pip: [vision]", **stack)
    assert ("vision" in versions(locked.conda), locked.wheels) == (True, ())


@pytest.mark.parametrize(("breaks", "expected"), [((), "1.9"), (("array<1.9",), "1.8")])
def test_conda_gives_way_to_the_frameworks_limits(lock, mirror, breaks, expected):
    mirror.add(*(conda_python("pyarray", v, name="array") for v in ("1.8", "1.9", "2.1")))
    assert versions(lock("conda: [pyarray]", known_breaks=breaks).conda)["pyarray"] == expected


@pytest.mark.parametrize(
    ("specs", "expected"),
    [
        ("codek", "nearest names: codec"),
        ("codec=9", "versions of codec are 1.0"),
        ("codec", r"(?s)together: python 3.8.\*, codec.*python >=3.9"),
        ("array", r"(?s)frame-cpu.*array<2.*array 2.1 comes from conda-forge"),
        ("frame", "brings in frame, which would overwrite"),
    ],
)
def test_an_impossible_conda_request_is_explained(lock, mirror, specs, expected):
    mirror.add(conda("codec", depends=["python >=3.9"]))
    mirror.add(conda_python("array", "2.1"), conda_python("frame", "2.0"))
    with pytest.raises(InputError) as caught:
        lock(f"conda: [{specs}]")
    assert re.search(expected, f"{caught.value.message} {caught.value.hint}")


def test_micromamba_is_locked_in_the_format_that_the_dockerfile_unpacks(lock, mirror):
    mirror.add(conda("micromamba", "9.0", extension=".conda"))
    assert lock().micromamba.filename == "micromamba-1.0-0.tar.bz2"
