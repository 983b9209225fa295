"""setup-wsl.sh twice in a container of the bare Debian base, as a user, with the real apt."""

from dataclasses import replace

import pytest

from stackbuild.base.progress import Reporter
from stackbuild.net.downloads import Downloads
from stackbuild.net.mirrors import load_mirrors
from stackbuild.targets.docker import dockerfile
from stackbuild.targets.docker.build import import_base
from stackbuild.targets.wsl import setup_scripts as scripts
from support.packages import wheel

pytestmark = pytest.mark.real

TWICE = """
[ -z "$DEBIAN" ] || echo "deb $DEBIAN bookworm main" >/etc/apt/sources.list
echo force-unsafe-io >/etc/dpkg/dpkg.cfg.d/quick
DEBIAN_FRONTEND=noninteractive dpkg --configure --pending >/dev/null 2>&1
useradd --create-home li
setup() { setpriv --reuid li --regid li --init-groups --reset-env bash '/my files/setup-wsl.sh'; }
echo 'li ALL=(ALL) NOPASSWD: ALL' >/etc/sudoers.d/li
setup
rm /etc/sudoers.d/li
setup
tree --version
"""


def test_it_passes_twice_and_needs_root_only_the_first_time(client, real_stack, mirror, tmp_path):
    downloads = Downloads(real_stack.settings, load_mirrors(), Reporter())
    for file in (*real_stack.lock.conda, real_stack.lock.micromamba):
        mirror.files[f"/conda/{file.path}"] = downloads.get(file).read_bytes()
    wheels = mirror.add(wheel("tensorflow-cpu", "2.8.4"))
    lock = replace(real_stack.lock, framework="unprobed", wheels=wheels, apt=("tree",))
    folder, where = tmp_path / "rendered", {"mirrors": mirror.mirrors, "index": None}
    dockerfile.render(lock, folder, wheels_folder=tmp_path, **where)
    scripts.render(lock, folder, **where)

    container = client.containers.create(
        import_base(client.api, real_stack.store, real_stack.image.layers[0]),
        ["/bin/bash", "-ec", TWICE],
        environment={"DEBIAN": next(iter(load_mirrors().debian), "")},
        volumes={str(folder): {"bind": "/my files", "mode": "ro"}},
        tmpfs={"/home": "exec"},
        network_mode="host",
    )
    try:
        container.start()
        status, output = container.wait(timeout=600)["StatusCode"], container.logs().decode()
    finally:
        container.remove(force=True)
    assert status == 0, output
    assert output.count("conda packages and 1 wheels, as locked") == 2
    assert (output.count("needs root"), output.count("Downloading")) == (1, 1)
