"""Lists the distros that WSL has, and identifies, tests and removes those that hold a stack.

Only the marker inside a distro proves that stackbuild made it. Every way of installing brings the
marker along, and it is gone if someone installs another distro under the same name.
"""

import re
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass

from stackbuild.base.errors import StackbuildError
from stackbuild.base.progress import Reporter
from stackbuild.model.check import Check
from stackbuild.store.store import Store
from stackbuild.targets.wsl.exe import (
    START_SECONDS,
    Wsl,
    decode_output,
    excerpt,
    raise_if_wsl_failed,
    require_success,
)
from stackbuild.targets.wsl.failures import error_for
from stackbuild.targets.wsl.locations import Location, parse_location
from stackbuild.targets.wsl.marker import Marker, marker_from_json
from stackbuild.targets.wsl.places import MARKER, TEST_COMMAND
from stackbuild.targets.wsl.records import DistroRecord, delete_record, read_records, save_record
from stackbuild.verify.probe_data import read_report

_ROW = re.compile(r"^[* ] (\S+) +(\S.*?) +([12])\s*$", re.MULTILINE)


@dataclass(frozen=True)
class RegisteredDistro:
    """A row of `wsl --list --verbose`."""

    name: str
    state: str
    version: int

    @property
    def is_busy(self) -> bool:
        return self.state in ("Installing", "Uninstalling", "Converting", "Exporting")


def list_registered(wsl: Wsl) -> dict[str, RegisteredDistro]:
    """Returns every distro by its name in lower case, without starting any."""
    table = wsl.query("--list", "--verbose")
    if table.returncode:  # With no distros, --verbose fails without a code, but --quiet succeeds.
        names = wsl.query("--list", "--quiet", "--all")
        if not names.returncode and not decode_output(names.stdout).strip():
            return {}
    require_success(table)
    rows = _ROW.findall(decode_output(table.stdout))
    return {name.lower(): RegisteredDistro(name, state, int(n)) for name, state, n in rows}


def read_marker(wsl: Wsl, name: str) -> Marker | None:
    """Starts a distro and returns its marker, or None if stackbuild did not make it."""
    result = wsl.run_in(name, ["/bin/cat", MARKER])
    return None if result.returncode else marker_from_json(result.stdout)


def require_stack_distro(wsl: Wsl, name: str) -> tuple[RegisteredDistro, Marker]:
    """Returns a distro and its marker. Raises unless stackbuild may change or remove it."""
    if not (distro := list_registered(wsl).get(name.lower())):
        raise error_for("no-distro", name=name)
    if distro.is_busy:
        raise error_for("distro-busy", name=distro.name)
    try:
        marker = read_marker(wsl, distro.name)
    except StackbuildError as error:
        error.message += f" {distro.name} could not be identified, so it was left as it is."
        raise
    if not marker:
        raise StackbuildError(
            "not-ours",
            f"{distro.name} is not a distro that stackbuild made, so it was left as it is.",
            "`stackbuild wsl list` shows those that it made. If you are sure, "
            f"`wsl --unregister {distro.name}` deletes this one, with every file in it.",
        )
    return distro, marker


def find_stack_distros(
    wsl: Wsl, store: Store, reporter: Reporter, stacks: Collection[str] | None
) -> list[tuple[DistroRecord, RegisteredDistro]]:
    """Returns the distros that hold a stack, and brings the store's records up to date.

    Checking a distro starts it, so only those that have a record or are named after one of
    `stacks` are checked. If `stacks` is None, all of them are.
    """
    records, registered = read_records(store), list_registered(wsl)
    for gone in records.keys() - registered.keys():
        delete_record(store, gone)
    found = []
    for key, distro in sorted(registered.items()):
        if stacks is not None and key not in records and key not in stacks:
            continue
        if distro.is_busy:
            reporter.warn(f"{distro.name} is left out, as WSL is {distro.state.lower()} it.")
            continue
        try:
            marker = read_marker(wsl, distro.name)
        except StackbuildError as error:
            reporter.warn(f"{distro.name} is left out. {error.message}\n{error.hint}")
            continue
        if marker:
            found.append((refresh_record(store, distro.name, marker), distro))
        else:
            delete_record(store, key)
    return found


def refresh_record(store: Store, name: str, marker: Marker) -> DistroRecord:
    """Records what a distro holds now. It keeps the location if the disk is still there."""
    location = recorded_location(store, name)
    folder = str(location.windows) if location else None
    record = DistroRecord(name, marker.name, marker.digest, folder)
    if record != read_records(store).get(name.lower()):
        save_record(store, record)
    return record


def recorded_location(store: Store, name: str) -> Location | None:
    """Returns the folder in the store's record of a distro, if a disk is still there."""
    record = read_records(store).get(name.lower())
    with suppress(StackbuildError):  # Its drive may have been unplugged.
        if record and record.location and (found := parse_location(record.location)).has_disk():
            return found
    return None


def smoke_test(wsl: Wsl, name: str, *, require_gpu: bool) -> list[Check]:
    """Runs a distro's own smoke test. A test that cannot run is returned as a failed check."""
    command = [TEST_COMMAND, "--json", *(["--require-gpu"] if require_gpu else [])]
    # No time limit: the probes have their own, and compiling PTX for a newer GPU is slow.
    result = wsl.run(wsl.argv(name, command, cwd="~"), None)
    try:
        raise_if_wsl_failed(result.returncode, result.stdout, name)
        checks = read_report(result.stdout)
    except StackbuildError as error:
        return [Check("smoke test", "failed", f"{error.message}\n{error.hint}")]
    except (ValueError, KeyError, TypeError, RecursionError):
        checks = []
    if not checks or (result.returncode and all(check.status != "failed" for check in checks)):
        output = excerpt(result.stderr) or "nothing"
        detail = f"{TEST_COMMAND} exits with {result.returncode} and says: {output}"
        checks.append(Check("smoke test", "failed", detail))
    return checks


def unregister(wsl: Wsl, name: str) -> None:
    """Deletes a distro and its disk, without asking."""
    require_success(wsl.query("--unregister", name, seconds=START_SECONDS), name)
