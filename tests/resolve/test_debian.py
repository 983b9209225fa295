import hashlib
import lzma

import pytest

from stackbuild.base.errors import InputError, StackbuildError
from stackbuild.base.progress import Reporter
from stackbuild.base.settings import Settings
from stackbuild.net.client import Client
from stackbuild.net.downloads import Downloads
from stackbuild.net.mirrors import Mirrors
from stackbuild.resolve.debian.solver import resolve_debian
from support import signing
from support.mirror import KEY, Mirror, debian_base, self_signed
from support.packages import deb

IN_RELEASE = "/debian/dists/bookworm/InRelease"
PACKAGES = "/debian/dists/bookworm/main/binary-amd64/Packages.xz"


@pytest.fixture
def mirror(monkeypatch):
    with Mirror() as served:
        served.activate(monkeypatch)
        served.add(*debian_base())
        yield served


@pytest.fixture
def resolve(mirror, tmp_path):
    def run(*apt, security=False, reporter=None, **env):
        return resolve_debian(
            apt,
            security=security,
            client=Client(Settings(tmp_path, tmp_path), reporter),
            mirrors=Mirrors(mirror.env | env),
        )

    return run


@pytest.fixture
def secure(mirror, tmp_path, monkeypatch):
    """A mirror with a trusted certificate, whose archive is not signed.

    It comes after `mirror`, which may name a certificate of its own.
    """
    tls, certificate = self_signed(tmp_path)
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(certificate))
    with Mirror(tls=tls) as served:
        served.add(*debian_base(), deb("only-here"))
        served.files[IN_RELEASE] = served.release().encode()
        yield served


def names(files):
    return [file.name for file in files]


def test_the_base_is_the_closed_essential_set_whatever_apt_adds(mirror, resolve):
    added = mirror.add(
        deb("dash", essential=True, fields={"Pre-Depends": "libc6 (>= 1.0)"}),
        deb("libc6", depends=["libgcc | other-gcc"]),
        deb("libgcc", depends=["libc6"]),
        deb("other-gcc"),
        deb("tool", depends=["libc6:any", "other-gcc"], fields={"Recommends": "unwanted"}),
        deb("unwanted"),
    )
    plain, more = resolve(), resolve("tool", "sudo")
    expected = [*(package.locked() for package in debian_base()), *added[:3]]
    assert list(plain.base) == list(more.base) == sorted(expected, key=lambda file: file.name)
    assert (names(plain.extra), names(more.extra)) == ([], ["other-gcc", "tool"])


@pytest.mark.parametrize(
    ("depends", "expected"),
    [
        (["a | b"], ["a"]),
        (["absent | b"], ["b"]),
        (["a | b", "needs-b"], ["b", "needs-b"]),
        (["a (>= 1.0) | b"], ["b"]),
        (["a (<< 1.0) | b"], ["a"]),
        (["b (>> 9) | a"], ["b"]),
        (["virtual"], ["b"]),
        (["virtual", "a"], ["a"]),
        (["versioned (>= 2)"], ["a"]),
        (["hates-sudo | b"], ["b"]),
    ],
)
def test_dependencies_follow_debians_rules(mirror, resolve, depends, expected):
    mirror.add(
        deb("a", "1.0~rc1", fields={"Provides": "virtual, versioned (= 2)"}),
        deb("b", "1:0.1", fields={"Provides": "versioned, virtual", "Priority": "standard"}),
        deb("needs-b", depends=["b"]),
        deb("hates-sudo", fields={"Conflicts": "sudo"}),
        deb("top", depends=depends),
    )
    assert names(resolve("top").extra) == [*expected, "top"]


def test_a_virtual_name_needs_one_clear_provider(mirror, resolve):
    mirror.add(deb("a", fields={"Provides": "one, many"}), deb("b", fields={"Provides": "many"}))
    assert names(resolve("one").extra) == ["a"]
    assert names(resolve("many", "b").extra) == names(resolve("b", "many").extra) == ["b"]
    with pytest.raises(InputError, match="provide many: a, b"):
        resolve("many")


def test_impossible_requests_name_the_packages(mirror, resolve):
    mirror.add(
        deb("libgl1"), deb("x", depends=["libgl1 (>= 2)"]), deb("y", fields={"Breaks": "apt"})
    )
    with pytest.raises(InputError, match="libgll") as unknown:
        resolve("libgll")
    assert "libgl1" in unknown.value.hint
    with pytest.raises(StackbuildError, match=r"x needs libgl1 \(>= 2\)"):
        resolve("x")
    with pytest.raises(InputError, match="y cannot be installed together with apt"):
        resolve("y")


def test_the_security_suite_counts_only_when_asked_for_and_newer(mirror, resolve):
    fixes = deb("sudo", "1.0+deb12u1"), deb("apt", "0.9"), deb("mawk")
    newer, *_ = mirror.add(*fixes, source="debian-security")
    assert {file.source for file in resolve().base} == {"debian"}
    assert [file for file in resolve(security=True).base if file.source != "debian"] == [newer]


def test_the_main_mirror_alone_is_enough_for_the_security_updates(mirror, resolve):
    [fix] = mirror.add(deb("sudo", "1.0+deb12u1"), source="debian-security")
    assert fix in resolve(security=True, STACKBUILD_DEBIAN_SECURITY_MIRROR="").base


def test_a_missing_security_archive_is_an_error_with_both_ways_on(mirror, resolve):
    with pytest.raises(StackbuildError, match="Debian's security updates") as caught:
        resolve(security=True, STACKBUILD_DEBIAN_SECURITY_MIRROR=f"{mirror.url}/elsewhere")
    assert "debian-security-mirror" in caught.value.hint
    assert "--no-security" in caught.value.hint


@pytest.mark.parametrize(
    ("archive", "first", "last"),
    [
        ("debian-security", "20200801T130000Z", "20200802T120000Z"),
        ("debian-security", "20200801T130000Z", "20200801T200000Z"),
        ("debian", "20200509T000000Z", "20200729T000000Z"),
    ],
    ids=["kept for a day", "replaced within hours", "a point release that the mirror lacked"],
)
def test_a_dropped_file_is_found_while_the_snapshots_had_it(
    mirror, resolve, tmp_path, archive, first, last
):
    fix = deb("sudo", "1.0+deb12u1")
    [locked] = mirror.add(fix, source=archive)
    later = mirror.release("debian-security", Date="Sat, 01 Aug 2020 12:00:00 UTC")
    mirror.files["/debian-security/dists/bookworm-security/InRelease"] = (
        mirror.sign(later) if signing.AVAILABLE else later.encode()
    )
    stamp, content = resolve(security=True).snapshot, mirror.content
    del mirror.files[mirror.path_of(fix, archive)]

    def with_snapshots(path, accept):
        match path.split("/"):
            case ["", "snapshot", name, moment, *_] if name == archive and first <= moment <= last:
                return fix.content, "application/octet-stream"
        return content(path, accept)

    mirror.content = with_snapshots
    settings = Settings(tmp_path, tmp_path)
    downloads = Downloads(settings, mirror.mirrors, Reporter(), debian_snapshot=stamp)
    assert downloads.get(locked).read_bytes() == fix.content


def test_an_unchanged_archive_gives_the_same_result_from_the_cache(mirror, resolve):
    first = resolve()
    assert first.snapshot == "20200712T101637Z"
    assert resolve() == first
    assert (mirror.paths.count(PACKAGES), mirror.paths[-1]) == (1, IN_RELEASE)


def test_a_package_list_that_differs_from_the_release_is_refused(mirror, resolve):
    mirror.files[PACKAGES] = lzma.compress(b"Package: other\n")
    with pytest.raises(StackbuildError, match="sha256"):
        resolve()


def test_the_list_is_fetched_by_hash_where_that_is_offered(mirror, resolve):
    listing, _ = mirror.content(PACKAGES, "")
    by_hash = PACKAGES.replace(
        "Packages.xz", f"by-hash/SHA256/{hashlib.sha256(listing).hexdigest()}"
    )
    mirror.files[IN_RELEASE] = mirror.sign(mirror.release(**{"Acquire-By-Hash": "yes"}))
    mirror.files |= {by_hash: listing, PACKAGES: b"being updated"}
    assert "apt" in names(resolve().base)


def test_one_good_signature_among_unknown_ones_is_enough(mirror, resolve):
    mirror.files[IN_RELEASE] = mirror.sign(mirror.release(), "stranger", KEY)
    assert "apt" in names(resolve().base)


@pytest.mark.parametrize("fault", ["unsigned", "stranger", "altered", "two messages"])
def test_plain_http_without_a_good_signature_is_refused(mirror, resolve, fault):
    signed = mirror.sign(mirror.release())
    mirror.files[IN_RELEASE] = {
        "unsigned": mirror.release().encode(),
        "stranger": mirror.sign(mirror.release(), "stranger"),
        "altered": signed.replace(b"Jul 2020", b"Jul 2021"),
        "two messages": mirror.sign(mirror.release(Label="other"), "stranger") + signed,
    }[fault]
    with pytest.raises(StackbuildError) as refusal:
        resolve()
    assert refusal.value.code == "unverified-archive"
    assert PACKAGES not in mirror.paths


def test_text_outside_the_signature_is_ignored(mirror, resolve):
    outside = mirror.release(Date="Mon, 01 Jan 2001 00:00:00 UTC").encode()
    mirror.files[IN_RELEASE] = outside + b"\n" + mirror.sign(mirror.release()) + outside
    assert resolve().snapshot == "20200712T101637Z"


def test_another_suite_is_refused_though_signed(mirror, resolve):
    mirror.files[IN_RELEASE] = mirror.sign(mirror.release(Codename="bullseye"))
    with pytest.raises(StackbuildError, match="is not Debian's bookworm"):
        resolve()


def test_an_expired_release_gets_a_warning(mirror, resolve):
    expiry = {"Valid-Until": "Sat, 18 Jul 2020 10:16:37 UTC"}
    mirror.files[IN_RELEASE] = mirror.sign(mirror.release(**expiry))
    reporter, warnings = Reporter(), []
    reporter.warn = warnings.append
    resolve(reporter=reporter)
    assert "expired on 2020-07-18" in warnings[0]


def test_without_gpgv_the_same_address_is_tried_over_https(secure, resolve, monkeypatch):
    monkeypatch.setenv("PATH", "")
    plain = secure.url.replace("https", "http")
    assert resolve("only-here", STACKBUILD_DEBIAN_MIRROR=f"{plain}/debian").extra
    assert secure.paths == [IN_RELEASE, IN_RELEASE, PACKAGES]


def test_an_unverifiable_mirror_gives_way_to_the_next(mirror, secure, resolve, tmp_path):
    both = f"{mirror.url}/debian {secure.url}/debian"
    keyring = str(tmp_path / "absent.gpg")
    files = resolve("only-here", STACKBUILD_DEBIAN_MIRROR=both, STACKBUILD_DEBIAN_KEYRING=keyring)
    assert names(files.extra) == ["only-here"]


def test_a_redirect_to_plain_http_loses_the_trust_of_tls(secure, resolve):
    secure.faults[IN_RELEASE] = [("redirect", secure.url.replace("https", "http") + IN_RELEASE)]
    with pytest.raises(StackbuildError, match="plain HTTP"):
        resolve(STACKBUILD_DEBIAN_MIRROR=f"{secure.url}/debian")


def test_a_machine_without_debian_sources_locks_from_the_snapshot(mirror, resolve, tmp_path):
    expected, content = resolve(), mirror.content
    mirror.content = lambda path, accept: content(
        "/debian/dists/" + path.split("/dists/")[1], accept
    )
    mirror.requests.clear()
    mirrors = Mirrors(mirror.env | {"STACKBUILD_DEBIAN_MIRROR": ""}, etc=tmp_path / "empty")
    client = Client(Settings(tmp_path, tmp_path / "cold"))
    found = resolve_debian([], security=False, client=client, mirrors=mirrors)
    assert found == expected
    assert {path.startswith("/snapshot/debian/2") for path in mirror.paths} == {True}
