"""dpkg's database and the alternatives' links, as dpkg would have left them."""

import hashlib
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

from debian.deb822 import Deb822

_DATABASE = "/var/lib/dpkg"
_SCRIPTS = ("preinst", "postinst", "prerm", "postrm", "config")
_LINK = r"(/[\w./+-]+)\s+([\w.+-]+)\s+(/[\w./+-]+)"


class Installed:
    """A package's control files, and what unpacking it showed."""

    def __init__(self, control: dict[str, bytes]) -> None:
        self.control = control
        self.fields = Deb822(control["control"])
        self.conffiles = re.findall(r"(?m)^/.*", self.text("conffiles"))
        self.paths: list[str] = []
        self.kept: dict[str, bytes] = {}
        """The content of its conffiles and templates."""

    @property
    def name(self) -> str:
        """As the database spells it."""
        name: str = self.fields["Package"]
        is_multiarch = self.fields.get("Multi-Arch") == "same"
        return f"{name}:{self.fields['Architecture']}" if is_multiarch else name

    def text(self, control_file: str) -> str:
        return self.control.get(control_file, b"").decode(errors="replace")


def database(
    packages: Sequence[Installed], beneath: Sequence[Installed]
) -> Iterator[tuple[str, bytes, int]]:
    """The path, content and mode of each file that adds `packages` to those `beneath`."""
    everything = sorted([*beneath, *packages], key=lambda package: package.name)
    shared = {"status": "".join(map(_status, everything)), "info/format": "1\n", "available": ""}
    for name, text in (shared | _trigger_interests(everything)).items():
        yield f"{_DATABASE}/{name}", text.encode(), 0o644
    for package in packages:
        listing = "".join(f"{'/.' if path == '/' else path}\n" for path in package.paths)
        for kind, content in (package.control | {"list": listing.encode()}).items():
            if kind != "control":
                mode = 0o755 if kind in _SCRIPTS else 0o644
                yield f"{_DATABASE}/info/{package.name}.{kind}", content, mode


def alternatives(
    packages: Sequence[Installed], beneath: Sequence[Installed]
) -> Iterator[tuple[str, str]]:
    """The links that plain `update-alternatives --install` lines make, such as awk and libblas."""
    best: dict[str, tuple[int, list[tuple[str, str, str]]]] = {}
    for package in (*beneath, *packages):
        script = package.text("postinst").replace("\\\n", " ")
        command = rf"(?m)^\s*update-alternatives.*--install\s+{_LINK}\s+(-?\d+)(.*)"
        for link, name, target, priority, rest in re.findall(command, script):
            links = [(link, name, target), *re.findall(rf"--slave\s+{_LINK}", rest)]
            if name not in best or int(priority) > best[name][0]:
                best[name] = int(priority), links
    for _, links in best.values():
        for link, name, target in links:
            if not link.startswith("/usr/share/man/"):
                yield link, f"/etc/alternatives/{name}"
                yield f"/etc/alternatives/{name}", target


def _status(package: Installed) -> str:
    fields = Deb822(package.fields)
    fields["Status"] = "install ok unpacked"
    # Without these hashes, an upgrade would take every conffile for one that the user edited.
    if hashes := [
        f"\n {path} {hashlib.md5(package.kept[path], usedforsecurity=False).hexdigest()}"
        for path in package.conffiles
        if path in package.kept
    ]:
        fields["Conffiles"] = "".join(hashes)
    return f"{fields}\n"


def _trigger_interests(packages: Sequence[Installed]) -> dict[str, str]:
    """What makes a later install run ldconfig, for one."""
    files: defaultdict[str, str] = defaultdict(str)
    for package in packages:
        for kind, name in re.findall(r"(?m)^(interest\S*)\s+(\S+)", package.text("triggers")):
            interested = package.name + ("/noawait" if kind == "interest-noawait" else "")
            if name.startswith("/"):
                files["triggers/File"] += f"{name} {interested}\n"
            else:
                files[f"triggers/{name}"] += f"{interested}\n"
    return files
