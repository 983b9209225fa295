"""Catches the wrong wheels that outdated build tools make without reporting an error."""

from contextlib import suppress
from pathlib import Path

from packaging.utils import InvalidWheelFilename, canonicalize_name, parse_wheel_filename
from packaging.version import InvalidVersion, Version

from stackbuild.archives.malformed import translate_archive_errors
from stackbuild.archives.zip import open_zip
from stackbuild.build.wheels.source import SourcePackage
from stackbuild.resolve.wheel_builder import BuildFailedError


def check_wheel(wheel: Path, source: SourcePackage) -> None:
    """Raises BuildFailedError unless the wheel has the name and version of its source."""
    try:
        name, version, _, _ = parse_wheel_filename(wheel.name)
    except InvalidWheelFilename:
        raise BuildFailedError(source.label, f"its build gave {wheel.name!r}.") from None
    if name == "unknown" or (source.name and name != canonicalize_name(str(source.name))):
        raise BuildFailedError(source.label, f"its build gave {wheel.name}, under a wrong name.")
    with suppress(InvalidVersion):
        if Version(version.public) != Version(Version(str(source.version)).public):
            reason = f"its build gave {wheel.name}, and not version {source.version}."
            raise BuildFailedError(source.label, reason)


def looks_incomplete(wheel: Path) -> bool:
    """Returns whether the wheel has no version or no files, which newer tools might find."""
    with translate_archive_errors(wheel.name), open_zip(wheel) as archive:
        is_empty = all(".dist-info/" in path for path in archive.namelist())
    return is_empty or parse_wheel_filename(wheel.name)[1] == Version("0")
