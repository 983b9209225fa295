"""Makers of tiny but real .deb, conda, wheel and sdist files. The same input gives the same bytes.

`files` maps a path to bytes, text, or one of Executable, Symlink, HardLink and Prefixed.
"""

import base64
import bz2
import gzip
import hashlib
import io
import json
import lzma
import re
import tarfile
import zipfile
from dataclasses import dataclass, field
from pathlib import PurePosixPath

import zstandard

from stackbuild.model.lock import LockedFile

PLACEHOLDER = ("/build/_h_env" + "_placehold" * 25)[:255]
_MTIME = 1_600_000_000


@dataclass(frozen=True)
class Executable:
    content: bytes | str


@dataclass(frozen=True)
class Symlink:
    target: str


@dataclass(frozen=True)
class HardLink:
    target: str
    """An earlier path of the same package."""


@dataclass(frozen=True)
class Prefixed:
    """A conda file that holds `placeholder` where the prefix belongs."""

    content: bytes | str
    mode: str = "text"
    executable: bool = False
    placeholder: str = PLACEHOLDER


@dataclass(frozen=True)
class Package:
    source: str
    name: str
    version: str
    path: str
    content: bytes = field(repr=False)
    metadata: dict = field(repr=False)
    """What its index says about it."""

    @property
    def filename(self):
        return self.path.rpartition("/")[2]

    @property
    def sha256(self):
        return hashlib.sha256(self.content).hexdigest()

    def locked(self, source=None):
        size = len(self.content)
        return LockedFile(
            source or self.source, self.name, self.version, self.path, size, self.sha256
        )

    def write(self, folder):
        folder.mkdir(parents=True, exist_ok=True)
        (folder / self.filename).write_bytes(self.content)
        return folder / self.filename


def deb(
    name,
    version="1.0",
    files=None,
    *,
    depends=(),
    essential=False,
    scripts=None,
    fields=None,
    compression="xz",
):
    """`scripts` are control members such as postinst; `fields` are more control fields."""
    control = {
        "Package": name,
        "Version": version,
        "Architecture": "amd64",
        "Maintainer": "Tests <tests@example.org>",
        **({"Essential": "yes"} if essential else {}),
        **({"Depends": ", ".join(depends)} if depends else {}),
        **(fields or {}),
        "Description": "a package for tests",
    }
    members = {"control": stanza(control)}
    for script, text in (scripts or {}).items():
        members[script] = Executable(text) if _bytes(text).startswith(b"#!") else text
    compress = {"xz": lzma.compress, "gz": _gzip, "zst": zstandard.compress}[compression]
    archive = b"!<arch>\n"
    for member, body in {
        "debian-binary": b"2.0\n",
        f"control.tar.{compression}": compress(tar(members, "./", folders=True)),
        f"data.tar.{compression}": compress(tar(files or {}, "./", folders=True)),
    }.items():
        header = f"{member:<16}{_MTIME:<12}{0:<6}{0:<6}{100644:<8}{len(body):<10}`\n"
        archive += header.encode() + body + b"\n" * (len(body) % 2)
    filename = f"{name}_{version.rpartition(':')[2]}_{control['Architecture']}.deb"
    path = f"pool/main/{name[0]}/{name}/{filename}"
    return Package("debian", name, version, path, archive, control)


def conda(
    name,
    version="1.0",
    files=None,
    *,
    depends=(),
    build="0",
    noarch=None,
    entry_points=(),
    info=None,
    fields=None,
    extension=".conda",
):
    """`noarch` is "python" or "generic". `info` adds to info/, and `fields` to index.json."""
    files = files or {}
    index = {
        "name": name,
        "version": version,
        "build": build,
        "build_number": 0,
        "depends": list(depends),
        "license": "MIT",
        "subdir": "noarch" if noarch else "linux-64",
        "timestamp": _MTIME * 1000,
        **({"noarch": noarch} if noarch else {}),
        **(fields or {}),
    }
    paths = [_conda_path(path, entry) for path, entry in files.items()]
    about = {
        "info/index.json": json.dumps(index),
        "info/paths.json": json.dumps({"paths": paths, "paths_version": 1}),
        "info/files": "".join(f"{path}\n" for path in files),
        **{f"info/{path}": entry for path, entry in (info or {}).items()},
    }
    if noarch == "python":
        link = {"type": "python", "entry_points": list(entry_points)}
        about["info/link.json"] = json.dumps({"noarch": link, "package_metadata_version": 1})
    stem = f"{name}-{version}-{build}"
    if extension == ".conda":
        members = {
            "metadata.json": json.dumps({"conda_pkg_format_version": 2}),
            f"pkg-{stem}.tar.zst": zstandard.compress(tar(files)),
            f"info-{stem}.tar.zst": zstandard.compress(tar(about)),
        }
        content = _zip(members, zipfile.ZIP_STORED)
    else:
        content = bz2.compress(tar({**about, **files}))
    return Package("conda", name, version, f"{index['subdir']}/{stem}{extension}", content, index)


def wheel(
    name,
    version="1.0",
    files=None,
    *,
    depends=(),
    tag="py3-none-any",
    entry_points=(),
    requires_python=None,
):
    """`entry_points` are console scripts, as `name = module:function`."""
    stem = f"{_module(name)}-{version}"
    metadata = _core_metadata(name, version, depends, requires_python)
    pure = str(tag.endswith("-any")).lower()
    members = {
        **({f"{_module(name)}.py": f"__version__ = {version!r}\n"} if files is None else files),
        f"{stem}.dist-info/METADATA": metadata,
        f"{stem}.dist-info/WHEEL": stanza(
            {"Wheel-Version": "1.0", "Generator": "tests", "Root-Is-Purelib": pure, "Tag": tag}
        ),
    }
    if entry_points:
        lines = ["[console_scripts]", *entry_points, ""]
        members[f"{stem}.dist-info/entry_points.txt"] = "\n".join(lines)
    record = "".join(_record_line(path, _bytes(entry)) for path, entry in members.items())
    members[f"{stem}.dist-info/RECORD"] = f"{record}{stem}.dist-info/RECORD,,\n"
    content = _zip(members, zipfile.ZIP_DEFLATED)
    listed = {"requires-python": requires_python}
    return Package("pypi", name, version, f"{stem}-{tag}.whl", content, listed)


_BACKEND = """\
import shutil

def build_wheel(wheel_directory, config_settings=None, metadata_directory=None):
    shutil.copy({0!r}, wheel_directory)
    return {0!r}
"""


def sdist(name, version="1.0", files=None, *, depends=(), tag="py3-none-any", backend=None):
    """Builds, with nothing to download, into the `wheel` of the same arguments.

    `backend` replaces the source of its build backend, for example with one that fails.
    """
    built = wheel(name, version, files, depends=depends, tag=tag)
    members = {
        "PKG-INFO": _core_metadata(name, version, depends, None),
        "pyproject.toml": (
            '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n'
        ),
        "backend.py": backend or _BACKEND.format(built.filename),
        built.filename: built.content,
    }
    stem = f"{_module(name)}-{version}"
    return Package("pypi", name, version, f"{stem}.tar.gz", _gzip(tar(members, f"{stem}/")), {})


def stanza(fields):
    return "".join(f"{key}: {value}\n" for key, value in fields.items())


def _module(name):
    return re.sub(r"[-_.]+", "_", name).lower()


def _core_metadata(name, version, depends, requires_python):
    fields = {"Metadata-Version": "2.2", "Name": name, "Version": version}
    if requires_python:
        fields["Requires-Python"] = requires_python
    return stanza(fields) + "".join(f"Requires-Dist: {need}\n" for need in depends)


def _record_line(path, content):
    digest = base64.urlsafe_b64encode(hashlib.sha256(content).digest()).rstrip(b"=").decode()
    return f"{path},sha256={digest},{len(content)}\n"


def _conda_path(path, entry):
    if isinstance(entry, Symlink | HardLink):
        return {
            "_path": path,
            "path_type": "softlink" if isinstance(entry, Symlink) else "hardlink",
        }
    content = _bytes(entry)
    described = {
        "_path": path,
        "path_type": "hardlink",
        "sha256": hashlib.sha256(content).hexdigest(),
        "size_in_bytes": len(content),
    }
    if isinstance(entry, Prefixed):
        described |= {"prefix_placeholder": entry.placeholder, "file_mode": entry.mode}
    return described


def _bytes(entry):
    content = getattr(entry, "content", entry)
    return content.encode() if isinstance(content, str) else content


def _mode(entry):
    return 0o755 if isinstance(entry, Executable) or getattr(entry, "executable", False) else 0o644


def _gzip(content):
    return gzip.compress(content, mtime=0)


def tar(files, prefix="", *, folders=False):
    stream = io.BytesIO()
    with tarfile.open(fileobj=stream, mode="w", format=tarfile.GNU_FORMAT) as tar:

        def add(path, content=b"", **attributes):
            member = tarfile.TarInfo(prefix + path)
            member.mtime, member.size = _MTIME, len(content)
            for attribute, value in attributes.items():
                setattr(member, attribute, value)
            tar.addfile(member, io.BytesIO(content))

        if folders:
            parents = {str(parent) for path in files for parent in PurePosixPath(path).parents}
            for folder in ("", *sorted(parents - {".", *files})):
                add(folder, type=tarfile.DIRTYPE, mode=0o755)
        for path, entry in files.items():
            if isinstance(entry, Symlink):
                add(path, type=tarfile.SYMTYPE, linkname=entry.target, mode=0o777)
            elif isinstance(entry, HardLink):
                linkname = prefix + entry.target
                add(path, type=tarfile.LNKTYPE, linkname=linkname, mode=_mode(files[entry.target]))
            else:
                add(path, _bytes(entry), mode=_mode(entry))
    return stream.getvalue()


def _zip(files, compression):
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w") as archive:
        for path, entry in files.items():
            member = zipfile.ZipInfo(path, (2020, 1, 1, 0, 0, 0))
            member.create_system = 3
            member.external_attr = (0o100000 | _mode(entry)) << 16
            archive.writestr(member, _bytes(entry), compression)
    return stream.getvalue()
