import pytest

from stackbuild.build.packages import plan
from support.builder import ON_HOST
from support.locking import conda_python
from support.machine import BIG, Machine
from support.mirror import debian_base
from support.packages import conda, wheel


@pytest.fixture
def machine(mirror, tmp_path_factory, capsys, monkeypatch):
    monkeypatch.setattr(plan, "OWN_LAYER_SIZE", len(BIG) // 2)
    mirror.activate(monkeypatch)
    for name, value in ON_HOST.items():
        monkeypatch.setenv(name, value)
    mirror.add(
        *debian_base(),
        *(conda(name) for name in ("pip", "setuptools", "bubblewrap")),
        conda("python", "3.8.20", {"bin/stand-in": BIG}),
        conda("micromamba", "2.9.0", extension=".tar.bz2"),
        conda("cudnn", files={"lib/libcudnn.so.8": BIG}),
        conda_python("arrays", "1.0", info={"padding": BIG}),
        wheel("tensorflow-cpu", "2.8.4", {"tensorflow.py": f"# {BIG}"}),
        wheel("six"),
        wheel("plots", depends=["arrays"]),
    )
    return lambda: Machine(tmp_path_factory.mktemp("machine"), capsys, monkeypatch)
