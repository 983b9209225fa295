import pytest
from packaging.version import Version

from stackbuild.base.versions import in_ranges
from stackbuild.compat.frameworks import find_framework, framework_names, load_framework
from stackbuild.compat.selection import options_of
from stackbuild.compat.tables import table


@pytest.fixture(params=framework_names())
def framework(request):
    return load_framework(request.param)


def test_releases_are_in_order(framework):
    versions = [Version(release.version) for release in framework.releases]
    assert versions == sorted(versions)


def test_every_release_and_every_build_can_be_installed(framework):
    options = options_of(framework, framework.releases)
    assert all(option.pythons for option in options)
    assert {option.release for option in options} == set(framework.releases)
    assert [b for b in framework.builds if not any(o.build is b for o in options)] == []


def test_builds_are_complete(framework):
    for build in framework.builds:
        assert build.basis
        assert build.source in ("pypi", "conda-forge", "index")
        assert build.cuda_from in ("itself", "conda-forge", "wheels")
        assert build.cuda is None or build.cuda in table("cuda")["toolkits"]
        assert (build.cuda is None) == (build.cudnn is None)
        assert build.source != "index" or framework.has_own_index


def test_every_known_break_applies_to_some_release(framework):
    for known in framework.breaks:
        assert any(known in framework.breaks_of(release) for release in framework.releases)


def test_each_name_leads_to_its_own_framework(framework):
    for name in (*framework.distributions, *framework.aliases):
        assert find_framework(name) is framework


@pytest.mark.parametrize(
    ("spans", "inside", "outside"),
    [
        ("2.5..2.11", "2.5.0 2.10.1 2.11.1", "2.4.4 2.12.0"),
        ("..2.1", "1.15.5 2.1.4", "2.10.0"),
        ("1.15.0 2.1..", "1.15.0 2.1.0 3.0", "1.15.2 2.0.4"),
    ],
)
def test_a_span_includes_both_ends(spans, inside, outside):
    assert [v for v in f"{inside} {outside}".split() if in_ranges(v, spans)] == inside.split()
