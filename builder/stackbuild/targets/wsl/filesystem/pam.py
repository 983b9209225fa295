"""PAM's shared files, without which sudo refuses to start.

Debian's pam-auth-update writes them when dpkg configures it. These are what it would write, with
its own record of them: lacking that, the first `apt-get install` would ask about "local changes".
"""

from collections.abc import Iterator, Mapping
from string import Template

from stackbuild.rootfs.scan import LayerEntry
from stackbuild.targets.wsl.filesystem.entries import file, text_of

_SESSION = ("null", "[default=1] pam_permit.so"), ("unix", "required pam_unix.so")
_MODULES = {
    "auth": (("unix", "[success=1 default=ignore] pam_unix.so nullok"),),
    "account": (("unix", "[success=1 new_authtok_reqd=done default=ignore] pam_unix.so"),),
    "password": (("unix", "[success=1 default=ignore] pam_unix.so obscure yescrypt"),),
    "session": _SESSION,
    "session-noninteractive": _SESSION,
}
"""The primary module, and any additional one: its profile and its line."""


def pam_files(present: Mapping[str, LayerEntry]) -> Iterator[LayerEntry]:
    if "/etc/pam.d/common-auth" in present or "/usr/share/pam/common-auth" not in present:
        return
    for name, modules in _MODULES.items():
        group, slot = name.partition("-")[0], name.replace("-noninteractive", "_nonint")
        primary, *additional = (f"{group} {line}" for _, line in modules)
        lines = {f"{slot}_primary": primary, f"{slot}_additional": "\n".join(additional)}
        filled = Template(text_of(present[f"/usr/share/pam/common-{name}"])).safe_substitute(lines)
        # A blank line among the modules would count as a change.
        yield file(f"/etc/pam.d/common-{name}", filled.replace("\n\n# end of", "\n# end of"))
        record = "".join(f"Module: {profile}\n{line}\n" for profile, line in modules)
        yield file(f"/var/lib/pam/{name}", record)
