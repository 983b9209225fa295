"""Finding the driver's libraries where distributions put them."""

import sys

import pytest

from stackbuild.runtime.driver import find_passthrough
from support.driver import VERSION, stand_in_driver
from support.tools import needs

pytestmark = [needs("gcc"), pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")]


def test_a_driver_in_a_folder_of_its_branch_is_found_through_its_link(tmp_path):
    driver = stand_in_driver(tmp_path)
    branch = driver.libraries / "nvidia/tesla-535"
    branch.mkdir(parents=True)
    for library in list(driver.libraries.glob(f"*.so.{VERSION}")):
        library.rename(branch / library.name)
    (driver.libraries / "libcuda.so.1").unlink()
    (driver.libraries / "libcuda.so.1").symlink_to(branch / f"libcuda.so.{VERSION}")
    sources = {mount.source for mount in find_passthrough(tmp_path, "all").files}
    assert sources == {*branch.iterdir(), driver.programs / "nvidia-smi"}
