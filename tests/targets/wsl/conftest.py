import shutil

import pytest

from stackbuild.base.settings import Settings
from stackbuild.store.store import Store


@pytest.fixture(scope="session")
def debian(real_stack, tmp_path_factory):
    """A store of its own, and in it the real Debian base layer."""
    home = tmp_path_factory.mktemp("home")
    store, base = Store(Settings(home, home / "cache")), real_stack.image.layers[0]
    blob = store.blob_path(base.digest)
    blob.parent.mkdir(parents=True)
    shutil.copy(real_stack.store.blob_path(base.digest), blob)
    return store, base
