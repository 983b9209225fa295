"""Writes an image's packages as a CycloneDX document, which is the same on every run."""

import re
import uuid
from collections.abc import Sequence
from typing import Any
from urllib.parse import quote

from packaging.licenses import InvalidLicenseExpression, canonicalize_license_expression

from stackbuild import __version__
from stackbuild.model.image import Image
from stackbuild.model.lock import Lock, LockedFile
from stackbuild.model.wheel_origin import SDIST, WheelOrigin
from stackbuild.targets.sbom.metadata import ImageMetadata, InstalledDeb

Json = dict[str, Any]

_DEBIAN = "12"


def cyclonedx(image: Image, lock: Lock, metadata: ImageMetadata) -> Json:
    # Docker installs Debian's packages by name, so the image says which, and the lock may not.
    debs = {(file.name, file.version): file for file in (*lock.base, *lock.debian)}
    packages = [
        *(_deb(package, debs.get((package.name, package.version))) for package in metadata.debian),
        *map(_conda, lock.conda),
        *(_wheel(file, metadata.wheel_licences.get(file.name, ())) for file in lock.wheels),
    ]
    packages += (_toolkit_part(x) for x in lock.toolkit if lock.nvcc and x not in lock.wheels)
    system = {"type": "operating-system", "bom-ref": "debian", "name": "debian", "version": _DEBIAN}
    tool = {"type": "application", "name": "stackbuild", "version": __version__}
    subject = {
        "type": "container",
        "bom-ref": image.digest,
        "name": lock.name,
        "version": image.digest,
        "hashes": _hashes(image.digest.removeprefix("sha256:")),
    }
    document = {
        "bomFormat": "CycloneDX",
        "specVersion": "1.6",
        "serialNumber": uuid.uuid5(uuid.NAMESPACE_OID, f"{image.digest} {__version__}").urn,
        "version": 1,
        "metadata": {
            "tools": {"components": [tool]},
            "component": subject,
        },
        "components": [system, *sorted(packages, key=lambda package: package["purl"])],
    }
    if lock.run:  # Its steps may have installed anything.
        document["compositions"] = [{"aggregate": "incomplete", "assemblies": [image.digest]}]
    return document


def licence_entries(stated: Sequence[str]) -> list[Json]:
    """Returns licences in CycloneDX's form: one expression, or a list of ids and names."""
    entries: list[Json] = []
    for text in stated:
        try:
            spdx = canonicalize_license_expression(text)
        except InvalidLicenseExpression:
            entries.append({"license": {"name": text}})
            continue
        if re.fullmatch(r"(?!LicenseRef-)[\w.-]+", spdx):
            entries.append({"license": {"id": spdx}})
        elif len(stated) == 1:
            entries.append({"expression": spdx})
        else:
            entries.append({"license": {"name": text}})
    return entries


def _deb(package: InstalledDeb, file: LockedFile | None) -> Json:
    # Advisories name the source package, which scanners look for under `upstream`.
    qualifiers = {
        "arch": package.architecture,
        "distro": f"debian-{_DEBIAN}",
        "upstream": package.source,
    }
    return _library("deb/debian", package, qualifiers, file, package.licences)


def _conda(file: LockedFile) -> Json:
    kind = "conda" if file.filename.endswith(".conda") else "tar.bz2"
    qualifiers = {
        "build": file.filename.removesuffix(f".{kind}").rpartition("-")[2],
        "channel": "conda-forge",
        "subdir": file.path.rpartition("/")[0],
        "type": kind,
    }
    return _library("conda", file, qualifiers, file, [file.license] if file.license else [])


def _wheel(file: LockedFile, licences: Sequence[str]) -> Json:
    # A wheel of the user's own is not the project of that name on PyPI.
    is_published = file.source != "local" or WheelOrigin.parse(file.origin).kind == SDIST
    qualifiers = {"file_name": file.filename if file.source != "local" else None}
    stated = [file.license] if file.license else licences
    return _library("pypi" if is_published else "generic", file, qualifiers, file, stated)


def _toolkit_part(file: LockedFile) -> Json:
    """Describes a package of which the image has only the compiler or the headers."""
    if file.source == "debian":
        return _library("deb/debian", file, {"arch": "amd64"}, file, [])
    return _conda(file) if file.source == "conda" else _wheel(file, [])


def _library(
    kind: str,
    package: InstalledDeb | LockedFile,
    qualifiers: dict[str, Any],
    file: LockedFile | None,
    licences: Sequence[str],
) -> Json:
    name, version = (quote(part, safe=":") for part in (package.name, package.version))
    query = "&".join(f"{k}={quote(v, safe=':')}" for k, v in sorted(qualifiers.items()) if v)
    purl = f"pkg:{kind}/{name}@{version}?{query}".removesuffix("?")
    component = {
        "type": "library",
        "bom-ref": purl,
        "name": package.name,
        "version": package.version,
        "purl": purl,
        "hashes": file and _hashes(file.sha256),
        "licenses": licence_entries(licences),
    }
    return {key: value for key, value in component.items() if value}


def _hashes(sha256: str) -> list[Json]:
    return [{"alg": "SHA-256", "content": sha256}]
