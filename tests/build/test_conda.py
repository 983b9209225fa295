import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from stackbuild.base.errors import StackbuildError
from stackbuild.build.packages.conda import relocate_binary
from support.locks import lock_of
from support.packages import PLACEHOLDER, Executable, HardLink, Prefixed, Symlink, conda

FORMATS = pytest.mark.parametrize("extension", [".conda", ".tar.bz2"])


@FORMATS
def test_files_links_and_licences_land_in_the_prefix(site, mirror, extension):
    files = {
        "bin/tool": Executable("#!/bin/sh\n"),
        "bin/twin": HardLink("bin/tool"),
        "lib/libz.so": Symlink("libz.so.1"),
        "share/terminfo/2621A": "upper",
        "share/terminfo/2621a": "lower",
    }
    info = {"licenses/EULA.txt": "terms", "recipe/meta.yaml": "unwanted"}
    image = site.assemble(lock_of(mirror, conda("z", files=files, info=info, extension=extension)))

    found = site.files(image)
    assert site.members(image)["/opt/stack/bin/tool"][0].mode == 0o755
    assert found["/opt/stack/bin/twin"] == "tool"
    assert found["/opt/stack/lib/libz.so"] == "libz.so.1"
    assert found["/opt/stack/share/terminfo/2621A"] == b"upper"
    assert found["/opt/stack/share/terminfo/2621a"] == b"lower"
    assert found["/opt/stack/share/licenses/z/EULA.txt"] == b"terms"
    assert b"unwanted" not in found.values()
    record = json.loads(found["/opt/stack/conda-meta/z-1.0-0.json"])
    assert (record["name"], record["version"]) == ("z", "1.0")
    assert "bin/tool" in record["files"]


@FORMATS
def test_placeholders_become_the_prefix(site, mirror, extension):
    binary = f"\0{PLACEHOLDER}/lib:{PLACEHOLDER}/x\0next\0"
    files = {
        "bin/script": Prefixed(f"#!{PLACEHOLDER}/bin/python\n"),
        "lib/lib.so": Prefixed(binary, "binary"),
        "share/unmarked": PLACEHOLDER,
    }
    found = site.files(site.assemble(lock_of(mirror, conda("z", files=files, extension=extension))))

    assert found["/opt/stack/bin/script"] == b"#!/opt/stack/bin/python\n"
    start = b"\0/opt/stack/lib:/opt/stack/x"
    assert found["/opt/stack/lib/lib.so"] == start.ljust(len(binary) - 5, b"\0") + b"next\0"
    assert found["/opt/stack/share/unmarked"] == PLACEHOLDER.encode()


@given(
    st.lists(st.sampled_from([b"\0", b"/lib", b"/a/long/placeholder"]), max_size=20),
    st.integers(1, 30),
)
def test_relocating_does_not_depend_on_where_chunks_end(parts, size):
    whole = b"".join(parts) + b"\0"
    chunks = [whole[start : start + size] for start in range(0, len(whole), size)]
    expected = b"\0".join(
        string.replace(b"/a/long/placeholder", b"/opt/stack").ljust(len(string), b"\0")
        for string in whole.split(b"\0")
    )
    assert b"".join(relocate_binary(chunks, b"/a/long/placeholder")) == expected


@FORMATS
def test_noarch_python_follows_the_stacks_python(site, mirror, extension):
    package = conda(
        "pip",
        files={"site-packages/pip/__init__.py": "", "python-scripts/old": Executable("x")},
        noarch="python",
        entry_points=["pip = pip.cli:main"],
        extension=extension,
    )
    for python in ("3.8", "3.10"):
        found = site.files(site.assemble(lock_of(mirror, package, python=python)))
        assert f"/opt/stack/lib/python{python}/site-packages/pip/__init__.py" in found
        assert found["/opt/stack/bin/old"] == b"x"
        assert found["/opt/stack/bin/pip"].startswith(f"#!/opt/stack/bin/python{python}\n".encode())
        assert b"from pip.cli import main" in found["/opt/stack/bin/pip"]


@pytest.mark.parametrize("install_scripts", [False, True])
def test_a_script_is_reported_for_an_old_lock_or_without_a_sandbox(
    site, mirror, monkeypatch, install_scripts
):
    monkeypatch.setattr("stackbuild.build.bubblewrap.HOST_RUNS_STACKS", False)
    scripted = [conda(n, files={f"bin/.{n}-post-link.sh": "true"}) for n in ("cudnn", "graphviz")]
    site.assemble(lock_of(mirror, *scripted, install_scripts=install_scripts))
    [warning] = site.warnings
    assert warning.startswith("The install scripts of graphviz are not run.")


@pytest.mark.parametrize(
    "files",
    [
        {"../../etc/passwd": "x"},
        {"/etc/passwd": "x"},
        {"lib": Symlink("/etc"), "lib/passwd": "x"},
    ],
)
def test_an_entry_outside_the_prefix_is_refused(site, mirror, files):
    with pytest.raises(StackbuildError, match=r"stray-1\.0-0\.conda") as refusal:
        site.assemble(lock_of(mirror, conda("stray", files=files)))
    assert refusal.value.code == "bad-archive"
    assert site.store.names() == []


def test_a_layer_of_launchers_alone_is_not_reused_for_another_python(site, mirror):
    package = conda("tool", noarch="python", entry_points=["tool = other.cli:main"])
    for python in ("3.8", "3.10"):
        found = site.files(site.assemble(lock_of(mirror, package, python=python)))
        assert f"/opt/stack/bin/python{python}\n".encode() in found["/opt/stack/bin/tool"]
