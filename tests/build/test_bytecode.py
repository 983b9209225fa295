import pytest

from stackbuild.rootfs.unpack import unpack_root

SITE = "opt/stack/lib/python3.8/site-packages"


@pytest.mark.real
def test_every_batch_is_compiled_to_its_own_source_and_tests_are_not(real_stack):
    site = unpack_root(real_stack.store, real_stack.image.layers) / SITE
    compiled = list(site.glob("tensorflow/**/*.pyc"))
    sources = list(site.glob("tensorflow/**/*.py"))
    assert len(compiled) > 0.95 * len(sources) > 1000
    for path in compiled:
        source = path.parents[1].relative_to(site) / path.name.replace(".cpython-38.pyc", ".py")
        assert f"/{SITE}/{source}".encode() in path.read_bytes()
    assert list(site.glob("numpy/tests/*.py"))
    assert not list(site.glob("numpy/tests/**/*.pyc"))
