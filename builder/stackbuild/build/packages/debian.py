"""Unpack Debian packages into a layer, and stand in for the scripts that we cannot run.

The packages are left as dpkg's `unpacked`, so a later `apt-get install` configures them all.
"""

import posixpath
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO, cast

from debian.arfile import ArFile

from stackbuild.archives.safety import read_limited, safe_join
from stackbuild.archives.streams import chunks_of, decompress, stream_of
from stackbuild.archives.tar import Member, read_tar
from stackbuild.archives.tar_writer import LayerWriter, follow_links, not_a_folder_error
from stackbuild.build.packages.dpkg import Installed, alternatives, database
from stackbuild.model import places

# A `lib` folder in any layer would replace the link beneath it, so paths are rewritten instead.
_LINKS = {
    "/bin": "usr/bin",
    "/lib": "usr/lib",
    "/lib64": "usr/lib64",
    "/sbin": "usr/sbin",
    "/var/lock": "../run/lock",
    "/var/run": "../run",
}
_FOLDERS = ("/media", "/mnt", "/opt", "/srv", "/usr/local/bin", "/usr/local/lib", "/usr/local/sbin")
_FROM_TEMPLATES = {
    "/etc/passwd": "/usr/share/base-passwd/passwd.master",
    "/etc/group": "/usr/share/base-passwd/group.master",
    "/etc/nsswitch.conf": "/usr/share/libc-bin/nsswitch.conf",
    "/etc/profile": "/usr/share/base-files/profile",
    "/root/.bashrc": "/usr/share/base-files/dot.bashrc",
    "/root/.profile": "/usr/share/base-files/dot.profile",
}
_APT_SOURCES = "/usr/share/doc/apt/examples/sources.list"
_CERTIFICATES = "/usr/share/ca-certificates/"
_UNWANTED = re.compile(r"/usr/share/(man/|info/|locale/|lintian/|doc/(?![^/]+(/copyright)?$))")


def add_base(writer: LayerWriter, debs: Sequence[Path]) -> list[Installed]:
    for path, target in _LINKS.items():
        writer.symlink(path, target)
    packages = [_unpack(writer, deb, base=writer) for deb in debs]
    for folder in _FOLDERS:
        writer.folder(folder)
    writer.folder("/run/lock", 0o1777)
    kept = {path: content for package in packages for path, content in package.kept.items()}
    for path, content in _system_files(kept):
        writer.small_file(path, content)
    _register(writer, packages, beneath=[])
    return packages


def add_to_base(writer: LayerWriter, debs: Sequence[Path], base: Sequence[Path]) -> None:
    # dpkg keeps one status file, so this layer's has to cover the base's packages too.
    discard = LayerWriter(_Discard(), lambda byte_count: None)
    beneath = add_base(discard, base)
    writer.links_to_follow |= discard.links_to_follow
    _register(writer, [_unpack(writer, deb, base=discard) for deb in debs], beneath)


class _Discard:
    def write(self, data: bytes, /) -> None:
        pass


def _register(writer: LayerWriter, packages: list[Installed], beneath: list[Installed]) -> None:
    for path, content, mode in database(packages, beneath):
        writer.small_file(path, content, mode)
    for link, target in alternatives(packages, beneath):
        writer.symlink(_merged(link), target)


def _system_files(kept: dict[str, bytes]) -> Iterator[tuple[str, bytes]]:
    yield from ((path, kept[source]) for path, source in _FROM_TEMPLATES.items() if source in kept)
    certificates = (kept[path] for path in sorted(kept) if path.startswith(_CERTIFICATES))
    yield places.CA_BUNDLE, b"".join(pem.rstrip() + b"\n" for pem in certificates)
    # apt's own example names Debian's default mirror. The host's mirror would change the digest.
    sources = re.findall(rb"(?m)^deb \S+ \S+ main", kept.get(_APT_SOURCES, b""))
    yield "/etc/apt/sources.list", b"".join(line + b"\n" for line in sources)


def _unpack(writer: LayerWriter, deb: Path, base: LayerWriter) -> Installed:
    """Unpacks a package over the system that `base` holds.

    As with dpkg, a link never replaces a folder, and a folder never replaces a link: its files
    go where the link points.
    """
    control = {
        posixpath.basename(member.name): read_limited(content)
        for member, content in _members(deb, "control.tar")
        if member.isfile()
    }
    package = Installed(control)
    for member, content in _members(deb, "data.tar"):
        listed = safe_join("/", member.name)
        package.paths.append(listed)
        path = writer.real_path(_merged(listed))
        if member.isfile() and (listed in package.conffiles or _is_template(listed)):
            package.kept[listed] = read_limited(content)
            content = iter([package.kept[listed]])
        if member.isdir():
            if (path := follow_links(path, writer.links_to_follow)) in base.listing:
                raise not_a_folder_error(path)
            writer.folder(path, member.mode, (member.uid, member.gid))
        elif _UNWANTED.match(path):
            continue
        elif member.isfile():
            writer.file(path, member.size, content, member.mode, (member.uid, member.gid))
        elif (member.issym() or member.islnk()) and not (
            path in writer.folders or path in base.folders
        ):
            writer.copy_link(member, path, lambda name: _merged(safe_join("/", name)))
            if (link := writer.listing.get(path)) and link.target:
                writer.links_to_follow[path] = _merged(link.target)
    return package


def _is_template(path: str) -> bool:
    return path.startswith((_CERTIFICATES, _APT_SOURCES, *_FROM_TEMPLATES.values()))


def _merged(path: str) -> str:
    for link, target in _LINKS.items():
        if path == link or path.startswith(f"{link}/"):
            folder = posixpath.normpath(posixpath.join(posixpath.dirname(link), target))
            return folder + path.removeprefix(link)
    return path


def _members(deb: Path, part: str) -> Iterator[Member]:
    with deb.open("rb") as file:
        for packed in ArFile(fileobj=file):
            if packed.name.startswith(part):
                stream = stream_of(chunks_of(cast(IO[bytes], packed)))  # igzip needs `readinto`.
                yield from read_tar(decompress(stream, packed.name, packed.size))
