"""Lays nvcc and CUDA's headers out as one toolkit, which is what every build system expects.

They come from Debian, conda-forge and PyPI, each of which scatters them in its own way.
"""

import posixpath
import re
import tarfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from stackbuild.archives.conda import conda_members
from stackbuild.archives.deb import deb_members
from stackbuild.archives.malformed import translate_archive_errors
from stackbuild.archives.safety import safe_join
from stackbuild.archives.streams import chunks_of
from stackbuild.archives.tar import Member
from stackbuild.archives.tar_writer import LayerWriter, tar_header
from stackbuild.archives.zip import open_zip
from stackbuild.base.progress import Reporter
from stackbuild.base.workers import run_all
from stackbuild.build import layer_cache
from stackbuild.build.packages.plan import BuiltLayer
from stackbuild.model import places
from stackbuild.model.lock import Lock, LockedFile
from stackbuild.net.downloads import Downloads
from stackbuild.store.store import Store

_DOWNLOADS_AT_ONCE = 6
_DEBIAN = "usr/lib/nvidia-cuda-toolkit"
# A package's path, and its place in the toolkit. The first match counts. bin/nvcc is our wrapper.
_PLACES = [
    (re.compile(pattern), place)
    for pattern, place in (
        (rf"(?:{_DEBIAN}/)?bin/(nvcc|crt/.+)", r"libexec/\1"),
        (rf"{_DEBIAN}/bin/cicc", "nvvm/bin/cicc"),
        (rf"{_DEBIAN}/(libdevice/.+)", r"nvvm/\1"),
        (r"(?:usr/)?(bin/(bin2c|cudafe\+\+|cuobjdump|fatbinary|nvlink|ptxas))", r"\1"),
        (r"nvvm/.+", r"\g<0>"),
        (r"targets/x86_64-linux/(include/.+)", r"\1"),
        (r"targets/x86_64-linux/lib/(.+)", r"lib64/\1"),
        (r"nvidia/\w+/(include/.+)(?<!\.py)", r"\1"),
        (r"nvidia/cuda_runtime/lib/(libcudart\.so\..+)", r"lib64/\1"),
    )
]
_LICENCE = re.compile(r"usr/share/doc/[^/]+/copyright|info/licenses/.+|.+\.dist-info/.*License.*")
_WHEEL_LIBRARY = re.compile(r"nvidia/\w+/lib/(lib\w+\.so)\.\d+(\.\d+)?")
_PROFILE = """\
TOP = $(_HERE_)/..
CICC_PATH = $(TOP)/nvvm/bin
NVVMIR_LIBRARY_DIR = $(TOP)/nvvm/libdevice
PATH += $(CICC_PATH):$(TOP)/bin:
INCLUDES += "-I$(TOP)/include" $(_SPACE_)
SYSTEM_INCLUDES += "-isystem" "$(TOP)/include/cccl" $(_SPACE_)
LIBRARIES =+ $(_SPACE_) "-L$(TOP)/lib64/stubs" "-L$(TOP)/lib64"
"""
# nvcc links these two unasked, and CUDA 11 has them only in a package of 774 MB. The first is a
# linker script that takes the shared library. The second is needed only to launch from a kernel.
_STATIC_LIBRARIES = {"libcudart_static.a": "INPUT(-lcudart)\n", "libcudadevrt.a": "!<arch>\n"}
_INSIDE = Path(__file__).with_name("inside")


def toolkit_layer(
    lock: Lock, store: Store, downloads: Downloads, reporter: Reporter, *, unpack: bool = False
) -> BuiltLayer:
    own = _own_files(lock)
    files = [(file.sha256, file in lock.wheels) for file in lock.toolkit]
    key = layer_cache.key("toolkit", files, lock.toolkit_gcc, own)
    if built := layer_cache.get(store, key):
        return built
    downloads.announce(lock.toolkit)
    paths = run_all([partial(downloads.get, file) for file in lock.toolkit], _DOWNLOADS_AT_ONCE)

    def fill(writer: LayerWriter) -> None:
        for file, path in zip(lock.toolkit, paths, strict=True):
            with translate_archive_errors(file.filename):
                _add_package(writer, file, path, lock)
        for name, text in own.items():  # The writer keeps a package's own static libraries.
            writer.small_file(name, text.encode(), 0o755 if text.startswith("#!") else 0o644)
        _add_links(writer, lock)

    with reporter.task("packing nvcc", None) as advance:
        built = layer_cache.write_layer(store, fill, advance, unpack=unpack)
    layer_cache.put(store, key, built)
    return built


def _add_package(writer: LayerWriter, file: LockedFile, path: Path, lock: Lock) -> None:
    for member, content in _members(file, path):
        name = safe_join("", member.name)
        place = next((x.expand(to) for rule, to in _PLACES if (x := rule.fullmatch(name))), None)
        if place and member.isfile():
            mode = 0o755 if member.mode & 0o100 else 0o644
            writer.file(f"{places.CUDA_HOME}/{place}", member.size, content, mode)
        elif place and member.issym() and "/" not in member.linkname:
            writer.symlink(f"{places.CUDA_HOME}/{place}", member.linkname)
        elif member.isfile() and _LICENCE.fullmatch(name) and file not in lock.wheels:
            writer.file(f"{places.LICENSES}/{file.name}/{Path(name).name}", member.size, content)
        # A wheel has no libNAME.so, which the linker needs.
        if (library := _WHEEL_LIBRARY.fullmatch(name)) and (place or file in lock.wheels):
            target = (
                f"{places.CUDA_HOME}/{place}"
                if place
                else f"{places.site_packages(lock.python)}/{name}"
            )
            _link(writer, f"{places.CUDA_HOME}/lib64/{library[1]}", target)


def _members(file: LockedFile, path: Path) -> Iterator[Member]:
    if file.source == "debian":
        yield from deb_members(path, "data.tar")
    elif file.source == "conda":
        yield from conda_members(path, file.filename)
    else:
        with open_zip(path) as archive:
            for entry in archive.infolist():
                kind = tarfile.DIRTYPE if entry.is_dir() else tarfile.REGTYPE
                with archive.open(entry) as content:
                    yield tar_header(entry.filename, kind, size=entry.file_size), chunks_of(content)


def _own_files(lock: Lock) -> dict[str, str]:
    home, site = places.CUDA_HOME, places.site_packages(lock.python)
    return {
        f"{home}/bin/nvcc": (_INSIDE / "nvcc.sh").read_text(encoding="utf-8"),
        f"{home}/libexec/nvcc.profile": _PROFILE,
        **{f"{home}/lib64/{name}": text for name, text in _STATIC_LIBRARIES.items()},
        f"{site}/_stackbuild_pip.py": (_INSIDE / "pip_build.py").read_text(encoding="utf-8"),
        f"{site}/stackbuild_pip.pth": "import _stackbuild_pip\n",
    }


def _add_links(writer: LayerWriter, lock: Lock) -> None:
    home = places.CUDA_HOME
    _link(writer, f"{home}/lib", f"{home}/lib64")
    _link(writer, f"{places.PREFIX}/bin/nvcc", f"{home}/bin/nvcc")
    writer.symlink("/usr/local/cuda", home)  # Many a Makefile knows no other place.
    # Every part of an extension is compiled by the gcc that nvcc accepts.
    for name, compiler in (("gcc", "gcc"), ("cc", "gcc"), ("g++", "g++"), ("c++", "g++")):
        for folder in (home, places.PREFIX):
            writer.symlink(f"{folder}/bin/{name}", f"/usr/bin/{compiler}-{lock.toolkit_gcc}")


def _link(writer: LayerWriter, path: str, target: str) -> None:
    """Writes a relative link, as setup-wsl.sh installs the prefix elsewhere."""
    writer.symlink(path, posixpath.relpath(target, posixpath.dirname(path)))
