"""The settings file, and the link that every program must take."""

import os
import subprocess

import pytest

from stackbuild.app.settings import effective_settings
from stackbuild.base.errors import InputError, StackbuildError
from stackbuild.base.settings import read_settings_file
from stackbuild.cli import main
from stackbuild.compat.plan import plan
from stackbuild.net.client import Client
from stackbuild.net.mirrors import load_mirrors
from stackbuild.net.proxy import load_certificates, load_proxy
from stackbuild.recipe.read import read_recipe
from stackbuild.resolve.pypi.git import GitSource
from stackbuild.runtime.launch import pip_variables, proxy_variables
from stackbuild.targets.registry.reference import configured_registry
from support.mirror import Mirror, dead_address, self_signed
from support.proxy import proxy
from support.tools import needs

A, B = "https://a.example.org", "https://b.example.org"


@pytest.fixture
def write(home):
    """As Notepad saves."""

    def save(text, name="settings.toml"):
        (home / name).write_text(text, encoding="utf-8-sig", newline="\r\n")

    return save


def shown(key):
    return next((entry.values, entry.origin) for entry in effective_settings() if entry.key == key)


def test_a_variable_beats_the_file_and_the_file_beats_the_machine(write, home, monkeypatch):
    monkeypatch.setenv("PIP_INDEX_URL", f"{A}/pip")
    assert shown("pypi-mirror") == ((f"{A}/pip",), "PIP_INDEX_URL")
    write(f"version = 1\npypi-mirror = ['{A}/', '{B}']\n")
    assert shown("pypi-mirror") == ((A, B), f"`pypi-mirror` in {home / 'settings.toml'}")
    assert pip_variables()["PIP_INDEX_URL"] == A
    monkeypatch.setenv("STACKBUILD_PYPI_MIRROR", f"{B},{A}")
    assert shown("pypi-mirror") == ((B, A), "STACKBUILD_PYPI_MIRROR")


def test_the_file_names_the_registry_the_snapshot_and_torchs_index(write, tmp_path):
    write(f"registry = 'r.example.org/lab'\ndebian-snapshot = '{A}'\ntorch-index = '{B}'\n")
    assert configured_registry() == "r.example.org/lab/{name}"
    assert load_mirrors().snapshot("debian", "T") == f"{A}/debian/T"
    (tmp_path / "t.yaml").write_text("framework: torch==1.9.1+cu111\n")
    assert plan(read_recipe(tmp_path / "t.yaml")).index == f"{B}/cu111"


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("pypi_miror = 'x'", "Did you mean `pypi-mirror`"),
        ("STACKBUILD_PROXY = 'x'", "Did you mean `proxy`"),
        ("version = 2", "Upgrade stackbuild"),
        ("\nproxy = http://me:secret@example.org\n", "at line 2"),
        ("proxy = ['a', 'b']", "is not text"),
        ('certificates = "C:\\temp\\root.pem"', "single quotes"),
        ("proxy = " + "[" * 5000, "not valid TOML"),
        ("#" * 70_000, "over the limit"),
    ],
    ids=range(8),
)
def test_a_bad_file_is_refused_with_the_cause(write, text, said):
    write(text)
    with pytest.raises(InputError) as refusal:
        read_settings_file()
    assert said in refusal.value.message + refusal.value.hint
    assert "secret" not in refusal.value.message


def test_settings_shows_no_credential_and_tells_of_a_bad_value(write, capsys):
    write(
        "proxy = 'me:secret@proxy.example.org:3128'\nregistry = 'me:secret@r.example.org'\n"
        "conda-mirror = 'https://me:secret@example.org/t/secret/conda-forge'\n"
        "certificates = 'absent.pem'\n"
    )
    for options in ([], ["--json"]):
        assert main(["settings", *options]) == 1
        printed = "".join(capsys.readouterr())
        assert "http://proxy.example.org:3128" in printed
        assert "absent.pem, which does not exist" in printed
        assert "secret" not in printed


def test_proxies_and_certificates_rank_ours_the_usual_pips_condas(write, home, monkeypatch):
    def chosen():
        return load_proxy().by_scheme().get("https"), load_certificates().value

    def named(who):
        (home / who).touch()
        return f"http://{who}.example.org", str(home / who)

    write("proxy_servers: {{https: '{}'}}\nssl_verify: '{}'".format(*named("conda")), ".condarc")
    assert chosen() == named("conda")
    write("[global]\nproxy = {}\ncert = {}".format(*named("pip")), "pip.conf")
    monkeypatch.setenv("PIP_CONFIG_FILE", str(home / "pip.conf"))
    assert chosen() == named("pip")
    monkeypatch.setenv("HTTPS_PROXY", named("usual")[0])
    monkeypatch.setenv("SSL_CERT_FILE", named("usual")[1])
    assert chosen() == named("usual")
    write("proxy = 'ours.example.org'\ncertificates = 'ours'")
    assert named("ours") == chosen()
    assert proxy_variables()["HTTPS_PROXY"] == "http://ours.example.org"
    monkeypatch.setenv("STACKBUILD_PROXY", "None")
    assert chosen()[0] is None
    assert proxy_variables()["HTTPS_PROXY"] == ""


def test_no_proxy_exempts_a_host_and_a_dead_proxy_is_named(write, mirror, settings):
    mirror.files["/a"] = b"content"
    with dead_address() as dead:
        write(f"proxy = '{dead}'")
        with pytest.raises(StackbuildError, match="through the proxy from `proxy` in"):
            Client(settings).fetch(f"{mirror.url}/a")
        write(f"proxy = '{dead}'\nno-proxy = ['example.org', '127.0.0.1']")
        assert Client(settings).fetch(f"{mirror.url}/a") == b"content"


def test_a_file_that_is_not_pem_is_named(write, mirror, settings):
    write("0\x82", "root.cer")
    write("certificates = 'root.cer'")
    with pytest.raises(InputError, match="cannot be read as PEM"):
        Client(settings).fetch(mirror.url)


@pytest.fixture
def company(write, home, monkeypatch):
    """A mirror with a private authority, and a proxy. The usual variables are out of date."""
    tls, certificate = self_signed(home)
    (home / "old").mkdir()
    with Mirror(tls=tls) as secure, proxy() as relay, dead_address() as dead:
        monkeypatch.setenv("https_proxy", dead)
        for name in ("REQUESTS_CA_BUNDLE", "SSL_CERT_FILE", "GIT_SSL_CAINFO"):
            monkeypatch.setenv(name, str(self_signed(home / "old")[1]))
        login = relay.url.replace("//", "//me:secret@")
        write(f"proxy = '{login}'\ncertificates = '{certificate.name}'")
        yield secure, relay


def test_locking_and_building_take_the_link(project, company, monkeypatch):
    secure, relay = company
    project.stock(secure)
    secure.activate(monkeypatch)
    assert project.build().startswith("sha256:")
    agents = {request.headers["User-Agent"].split("/")[0] for request in secure.requests}
    assert agents == {"stackbuild"}  # uv asks only the index on loopback.
    assert len(relay.asked) >= len(secure.requests)
    assert {headers["Proxy-Authorization"] for _, headers in relay.asked} == {"Basic bWU6c2VjcmV0"}


def test_the_registry_client_takes_the_link(project, company):
    secure, relay = company
    error = project("pull", f"{secure.url.removeprefix('https://')}/lab/mine")["error"]
    assert (error["code"], secure.paths, len(relay.asked)) == ("not-a-registry", ["/v2/"], 1)


@needs("git")
def test_git_takes_the_link(company, tmp_path):
    secure, relay = company
    for folder in ("source", "clone"):
        (tmp_path / folder).mkdir()
    git = ["git", "-C", tmp_path / "source", "-c", "user.name=a", "-c", "user.email=a@example.org"]
    for step in ("init -q", "commit -q --allow-empty -m a", "update-server-info"):
        subprocess.run([*git, *step.split()], check=True)
    served = tmp_path / "source/.git"
    for path in filter(os.path.isfile, served.rglob("*")):
        secure.files[f"/a.git/{path.relative_to(served).as_posix()}"] = path.read_bytes()
    commit = GitSource.parse(f"git+{secure.url}/a.git").check_out(tmp_path / "clone")
    assert commit.encode() in secure.files["/a.git/info/refs"]
    assert relay.asked


def test_the_table_shortens_the_origin_of_each_setting_from_the_file(write, home, capsys):
    (home / "ca.pem").touch()
    write(f"pypi-mirror = '{A}'\nproxy = 'p:1'\nno-proxy = 'q'\ncertificates = 'ca.pem'")
    assert main(["settings"]) == 0
    rows = [line.split() for line in capsys.readouterr().out.splitlines()]
    shortened = {row[0] for row in rows if row[2:] == ["settings.toml"]}
    assert shortened == {"pypi-mirror", "proxy", "no-proxy", "certificates"}
