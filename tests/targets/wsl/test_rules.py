"""Microsoft's rules for a distro, as its validator and its guide state them."""

import configparser
import posixpath
import re
import struct

import pytest

from support.distro import exported, members_of, stack_of

pytestmark = pytest.mark.real

KNOWN_KEYS = {
    "/etc/wsl-distribution.conf": {
        "oobe": "command defaultUid defaultName",
        "shortcut": "enabled icon",
        "windowsterminal": "enabled profileTemplate",
    },
    "/etc/wsl.conf": {
        "automount": "enabled ldconfig mountFsTab options root",
        "boot": "command protectBinfmt systemd",
        "fileServer": "enabled",
        "filesystem": "umask",
        "general": "hostname",
        "gpu": "enabled appendLibPath",
        "interop": "enabled appendWindowsPath",
        "network": "generateHosts generateResolvConf hostname",
        "time": "useWindowsTimezone",
        "user": "default",
    },
}
UNWANTED_UNITS = re.compile(
    r"systemd-(resolved|networkd|networkd-wait-online|tmpfiles-.*)\.\w+|tmp\.mount"
    r"|(NetworkManager(-wait-online)?|networking|hypervkvpd)\.service"
)


@pytest.fixture(scope="module")
def members(debian):
    store, base = debian
    return members_of(exported(store, stack_of(store, base, cuda="11.2")))


def follow(members, path):
    resolved = "/"
    for name in path.split("/")[1:]:
        resolved = posixpath.normpath(posixpath.join(resolved, name))
        while (member := members[resolved][0]).issym():
            resolved = posixpath.join(posixpath.dirname(resolved), member.linkname)
    return members[resolved]


def conf(members, path):
    parser = configparser.ConfigParser()
    parser.optionxform = str
    parser.read_string(members[path][1].decode())
    return parser


def rows(members, path):
    return [line.split(":") for line in members[path][1].decode().splitlines()]


@pytest.mark.parametrize("path", KNOWN_KEYS)
def test_the_configuration_has_only_known_keys(members, path):
    parser = conf(members, path)
    assert parser.sections()
    for section in parser.sections():
        assert set(parser[section]) <= set(KNOWN_KEYS[path][section].split())


@pytest.mark.parametrize(
    ("path", "modes"),
    [
        *((path, {0o644}) for path in (*KNOWN_KEYS, "/etc/passwd")),
        ("/etc/shadow", {0o640, 0o600, 0}),
        ("/bin/sh", {0o755, 0o775, 0o555}),
        ("/bin/bash", {0o755, 0o775, 0o555}),
    ],
)
def test_owners_and_modes(members, path, modes):
    member, _ = follow(members, path)
    assert member.mode in modes
    assert member.uid == 0
    assert member.gid == 0 or path == "/etc/shadow"


@pytest.mark.parametrize("path", ["/bin/sh", "/bin/bash", "/sbin/ldconfig"])
def test_programs_are_elf64_for_x86_64(members, path):
    _, content = follow(members, path)
    assert (content[:5], content[18:20]) == (b"\x7fELF\x02", struct.pack("<H", 62))


def test_the_first_run_step_is_a_bare_path_in_wsls_folder(members):
    oobe = conf(members, "/etc/wsl-distribution.conf")["oobe"]
    member, content = members[oobe["command"]]
    assert oobe["command"].startswith(("/usr/lib/wsl/", "/usr/libexec/wsl/"))
    assert (member.mode, member.uid, member.gid) == (0o755, 0, 0)
    assert content.startswith(b"#!/bin/sh\n")
    assert (oobe["defaultUid"], oobe["defaultName"]) == ("1000", "tiny")


def test_the_icon_is_a_small_ico_file_in_wsls_folder(members):
    path = conf(members, "/etc/wsl-distribution.conf")["shortcut"]["icon"]
    member, content = members[path]
    assert re.fullmatch(r"/usr/(lib|share)/wsl/.+\.ico", path)
    assert (member.mode, member.uid, member.gid) == (0o644, 0, 0)
    assert member.size <= 1 << 20
    reserved, kind, count = struct.unpack_from("<3H", content)
    assert (reserved, kind, count) == (0, 1, 4)
    end = 6 + 16 * count
    for width, height, size, offset in struct.iter_unpack("<2B6x2I", content[6:end]):
        assert struct.unpack_from("<3I", content, offset) == (40, width, 2 * height)
        assert offset == end
        end += size
    assert end == len(content)


def test_accounts_are_well_formed_and_have_no_password(members):
    users = rows(members, "/etc/passwd")
    by_uid = {int(user[2]): user[0] for user in users}
    assert {len(user) for user in users} == {7}
    assert len(by_uid) == len(users)
    assert by_uid[0] == "root"
    assert [row[:2] for row in rows(members, "/etc/shadow")] == [[user[0], "*"] for user in users]


def test_the_two_warnings_that_we_accept_give_an_imported_distro_its_user(members):
    default = conf(members, "/etc/wsl.conf")["user"]["default"]
    assert [user[2] for user in rows(members, "/etc/passwd") if user[0] == default] == ["1000"]


def test_start_up_needs_nothing_that_is_absent(members):
    wsl = conf(members, "/etc/wsl.conf")
    assert not wsl.has_option("boot", "systemd")  # Even `false` demands /sbin/init.
    assert follow(members, "/bin/mount")[0].mode == 0o4755
    assert members["/etc/fstab"][0].isfile()
    assert members["/etc/ld.so.conf.d"][0].isdir()
    assert b"include /etc/ld.so.conf.d/*.conf" in members["/etc/ld.so.conf"][1]


def test_nothing_is_there_that_wsl_supplies_or_refuses(members):
    for path, (member, _) in members.items():
        assert path != "/etc/resolv.conf"
        assert not path.startswith(("/boot/", "/usr/lib/modules/", "/usr/lib/wsl/lib"))
        assert not UNWANTED_UNITS.fullmatch(posixpath.basename(path))
        assert not any(".xattr.security." in key for key in member.pax_headers)
        assert member.issym() or not re.search(r"/lib(cuda\.so|nvidia-)", path)
