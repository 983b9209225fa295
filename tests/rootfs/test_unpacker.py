import pytest

from stackbuild.base.errors import StackbuildError
from stackbuild.rootfs.unpack import unpack_layer
from support.locks import lock_of
from support.packages import Executable, HardLink, Symlink, conda, deb, wheel
from support.tools import posix_only

pytestmark = posix_only


def described(folder):
    def facts(path):
        if path.is_symlink():
            return path.readlink()
        status = path.stat()
        return status.st_mode, path.is_file() and (status.st_mtime, path.read_bytes())

    return {path.relative_to(folder): facts(path) for path in folder.rglob("*")}


def test_unpacking_on_the_way_gives_what_unpacking_the_layer_gives(new_site, mirror):
    files = {"bin/tool": Executable("#!"), "bin/same": HardLink("bin/tool"), "lib/empty": ""}
    lock = lock_of(
        mirror,
        deb("git", files={"bin/git": Executable("git"), "usr/bin/g": Symlink("git")}),
        conda("tool", files=files),
        *(wheel(name, files={"both.txt": name, "数据/big": bytes(3 << 20)}) for name in "ab"),
    )
    early, late = new_site(), new_site()
    image = early.assemble(lock, unpack=True)
    assert late.assemble(lock).digest == image.digest
    assert not late.store.unpacked.exists()

    for layer in image.layers[:-2]:
        early.store.blob_path(layer.digest).unlink()
        assert described(unpack_layer(early.store, layer)) == described(
            unpack_layer(late.store, layer)
        )


def test_a_layer_that_fails_leaves_no_files(site, mirror):
    broken = wheel("broken", files={"a": "a file", "a/b": "below a file"})
    with pytest.raises(StackbuildError, match="broken"):
        site.assemble(lock_of(mirror, broken), unpack=True)
    assert not [path for path in site.store.unpacked.rglob("*") if path.name == "a"]
