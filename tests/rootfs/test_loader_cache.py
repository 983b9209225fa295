import re
import subprocess

import pytest

from stackbuild.rootfs.loader_cache import libraries_among, read_cache, write_cache
from stackbuild.rootfs.unpack import unpack_root

FOLDER = "/usr/lib/x86_64-linux-gnu"


def test_only_the_names_that_programs_ask_for_are_listed():
    links = dict.fromkeys(["libz.so", "libz.so.1", "libcudart.so.11.0"], True)
    files = dict.fromkeys(["libz.so.1.2.13", "libc.so.6", "libc.so", "libz.a", "libown.so"], False)
    found = libraries_among({f"{FOLDER}/{name}": x for name, x in (links | files).items()})
    assert set(found) == {"libz.so", "libz.so.1", "libcudart.so.11.0", "libc.so.6", "libown.so"}


@pytest.mark.parametrize("end", [0, 30, 60, -3])
def test_a_damaged_cache_reads_as_empty(end):
    whole = write_cache({"libz.so.1": f"{FOLDER}/libz.so.1"})
    assert read_cache(whole) == {"libz.so.1": f"{FOLDER}/libz.so.1"}
    assert read_cache(whole[:end]) == {}


@pytest.mark.real
def test_the_images_cache_is_what_its_own_ldconfig_would_write(real_stack, tmp_path):
    with real_stack.store.in_use():
        root = unpack_root(real_stack.store, real_stack.image.layers)
        ldconfig, ours, theirs = (
            root / "usr/sbin/ldconfig",
            root / "etc/ld.so.cache",
            tmp_path / "c",
        )
        folders = [root / FOLDER[1:], root / "usr/lib"]
        subprocess.run([ldconfig, "-iX", "-f/dev/null", "-C", theirs, *folders], check=True)

        def names(cache, below):
            listing = subprocess.check_output([ldconfig, "-p", "-C", cache], text=True)
            rows = re.findall(r"\t(\S+) \(libc6,x86-64\) => (\S+)", listing)
            return list(dict.fromkeys(name for name, path in rows if path.startswith(below)))

        # The order counts too, as the loader searches it by halves.
        expected = names(theirs, str(root))
        assert len(expected) > 50
        assert [name for name in names(ours, "/usr/lib") if name in expected] == expected
        assert set(expected) <= read_cache(theirs.read_bytes()).keys()
