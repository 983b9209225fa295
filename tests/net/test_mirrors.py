import os
from datetime import datetime

import pytest
from pypi_simple import PYPI_SIMPLE_ENDPOINT
from rattler import Channel

from stackbuild.base.errors import InputError, StackbuildError
from stackbuild.base.masking import redact
from stackbuild.net.mirrors import Mirrors, require_trusted

A, B = "https://a.example.org", "https://b.example.org"
STAMP = "20200712T101637Z"


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """Mirrors on a machine that has only the given files, saved as Notepad would."""
    for variable in ("HOME", "USERPROFILE", "XDG_CONFIG_DIRS"):
        monkeypatch.setenv(variable, str(tmp_path / "home"))
    monkeypatch.delenv("XDG_CONFIG_HOME", raising=False)

    def configured(files=None, **environ):
        for name, text in (files or {}).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text, encoding="utf-8-sig", newline="\r\n")
        return Mirrors(environ, tmp_path / "etc")

    return configured


def test_a_bare_machine_uses_the_libraries_defaults_and_the_snapshot(machine):
    mirrors = machine()
    assert mirrors.pypi == (PYPI_SIMPLE_ENDPOINT.rstrip("/"),)
    assert mirrors.conda == (Channel("conda-forge").base_url.rstrip("/"),)
    root = mirrors.debian_roots("debian", STAMP)[0]
    assert root.startswith("https://")
    assert root.endswith(f"/debian/{STAMP}")


def test_named_mirrors_replace_the_machines_and_the_defaults(machine):
    mirrors = machine(
        {"etc/apt/sources.list": f"deb {B}/debian bookworm main"},
        PIP_INDEX_URL=f"{B}/ignored",
        STACKBUILD_PYPI_MIRROR=f" {A}/simple/\n{B}/simple {A}/simple",
        STACKBUILD_DEBIAN_MIRROR=f"{A}/debian",
    )
    assert mirrors.pypi == (f"{A}/simple", f"{B}/simple")
    assert mirrors.debian_list_roots("debian", datetime.now()) == (f"{A}/debian",)


def test_a_named_mirror_leaves_the_snapshot_service_on_for_dropped_files(machine):
    roots = machine(STACKBUILD_DEBIAN_MIRROR=A).debian_roots("debian", STAMP)
    assert roots[:2] == (A, f"https://snapshot.debian.org/archive/debian/{STAMP}")


def test_none_turns_the_snapshot_service_off(machine):
    mirrors = machine(STACKBUILD_DEBIAN_MIRROR=A, STACKBUILD_DEBIAN_SNAPSHOT="none")
    assert mirrors.debian_roots("debian", STAMP) == (A,)
    assert mirrors.debian_list_roots("debian-security", datetime.now()) == ()


def test_the_security_archive_is_looked_for_beside_the_main_one(machine):
    sources = f"deb {B}/debian bookworm main\n"
    assert machine({"etc/apt/sources.list": sources}).debian_security == (f"{B}/debian-security",)
    sources += f"deb {B}/fixes bookworm-security main\n"
    assert machine({"etc/apt/sources.list": sources}).debian_security == (f"{B}/fixes",)
    named = machine(STACKBUILD_DEBIAN_MIRROR=f"{A}/debian/")
    assert named.debian_security == (f"{A}/debian-security", f"{B}/fixes")


def test_a_named_snapshot_comes_after_named_mirrors(machine):
    mirrors = machine(STACKBUILD_DEBIAN_SECURITY_MIRROR=A, STACKBUILD_DEBIAN_SNAPSHOT=f"{B}/")
    assert mirrors.debian_roots("debian-security", STAMP)[:2] == (A, f"{B}/debian-security/{STAMP}")


@pytest.mark.skipif(os.name == "nt", reason="pip's files have other names on Windows")
def test_pip_settings_rank_as_in_pip(machine):
    assert machine({"etc/pip.conf": f"[global]\nindex-url = {A}/1%40"}).pypi == (f"{A}/1%40",)
    assert machine({"home/.pip/pip.conf": f"[global]\nINDEX_URL = {A}/2"}).pypi == (f"{A}/2",)
    assert machine(PIP_INDEX_URL=f"{A}/3").pypi == (f"{A}/3",)
    assert machine(PIP_CONFIG_FILE=os.devnull).pypi == (PYPI_SIMPLE_ENDPOINT.rstrip("/"),)


@pytest.mark.parametrize(
    ("condarc", "expected"),
    [
        (f"channel_alias: {A}/", [f"{A}/conda-forge"]),
        (f"channel_alias: {B}\ncustom_channels: {{conda-forge: {A}}}", [f"{A}/conda-forge"]),
        (f"channels: [defaults, {B}/bioconda, {A}/conda-forge/]", [f"{A}/conda-forge"]),
        (f"mirrored_channels:\n  conda-forge: [{A}/cf, {B}/cf]", [f"{A}/cf", f"{B}/cf"]),
    ],
)
def test_condarc_names_the_channel(machine, condarc, expected):
    assert list(machine({"home/.condarc": condarc}).conda) == expected


def test_only_debians_own_archives_are_taken_from_apt(machine):
    mirrors = machine(
        {
            "etc/apt/sources.list": f"""
                deb [arch=amd64] {A}/proxy/ bullseye main contrib # ours
                # deb {B}/commented/debian bookworm main
                deb-src {B}/source/debian bookworm main
                deb {B}/ubuntu jammy main
                deb cdrom:[Debian 12]/ bookworm main
            """,
            "etc/apt/sources.list.d/others.list": f"""
                deb {B}/linux/debian bookworm stable
                deb [signed-by=/keys/vendor.gpg] {B}/vendor/debian bookworm main
                deb {B}/apt bookworm main
            """,
            "etc/apt/sources.list.d/old.list.save": f"deb {B}/saved/debian bookworm main",
            "etc/apt/sources.list.d/debian.sources": (
                f"Types: deb deb-src\n# note\nURIs: {A}/debian\nSuites: trixie trixie-updates\n"
                "Components: main\nSigned-By: /keys/debian-archive-keyring.gpg\n\n"
                f"Types: deb\nURIs: {A}/security\nSuites: trixie-security\nComponents: main\n\n"
                f"Enabled: no\nTypes: deb\nURIs: {B}/debian\nSuites: trixie\nComponents: main\n"
            ),
        }
    )
    assert mirrors.debian == (f"{A}/proxy", f"{A}/debian")
    assert mirrors.debian_security == (f"{A}/security",)


def test_an_apt_mirror_list_is_followed(machine, tmp_path):
    files = {
        "etc/apt/sources.list": f"deb mirror+file:{tmp_path / 'list'} bookworm main",
        "list": f"# near\n{A}/debian\tpriority:1\n{B}/debian\n",
    }
    assert machine(files).debian == (f"{A}/debian", f"{B}/debian")


@pytest.mark.parametrize(
    "url",
    ["me:secret@example.org", "ftp://me:secret@example.org", "https://me:secret/@example.org"],
)
def test_a_bad_address_is_refused_without_showing_its_password(machine, url):
    with pytest.raises(InputError, match="STACKBUILD_CONDA_MIRROR") as refusal:
        _ = machine(STACKBUILD_CONDA_MIRROR=url).conda
    assert "secret" not in refusal.value.message


def test_a_broken_condarc_is_named_but_not_quoted(machine):
    with pytest.raises(InputError, match=r"\.condarc") as refusal:
        _ = machine({"home/.condarc": "channels: [https://me:secret@example.org"}).conda
    assert "secret" not in refusal.value.message


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("at https://me:p@ss@example.org/x, then", "at https://example.org/x, then"),
        ("https://token@example.org https://a:b/c@example.org", "https://example.org " * 2),
        ("https://example.org/t/tk-123/conda-forge", "https://example.org/conda-forge"),
        ("(https://example.org/a.whl?sig=abc).", "(https://example.org/a.whl)."),
        ("git+https://example.org:8443/repo@v1", "git+https://example.org:8443/repo@v1"),
        ("https://example.org/pool/main/t/tar/x.deb", "https://example.org/pool/main/t/tar/x.deb"),
    ],
)
def test_redaction_removes_credentials_and_nothing_else(text, expected):
    assert redact(text) == expected.strip()


def test_hashes_are_trusted_only_over_tls_or_loopback():
    for url in (A, "http://127.0.0.1:8/x", "http://localhost/x", "http://[::1]:8"):
        require_trusted(url)
    for url in (
        "http://example.org",
        "http://localhost.example.org",
        "http://localhost@example.org",
    ):
        with pytest.raises(StackbuildError, match="is not HTTPS"):
            require_trusted(url)
