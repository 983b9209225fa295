import json

import pytest

from stackbuild.cli import main
from stackbuild.compat import torch_index


@pytest.fixture
def new(tmp_path, monkeypatch, capsys, mirror):
    """Gives the JSON result. `text` is the project's one file."""
    mirror.activate(monkeypatch)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("STACKBUILD_HOME", str(tmp_path / "home"))
    # The choices are those of a machine with no `torch-index`, whose default is on loopback here.
    monkeypatch.delenv("STACKBUILD_TORCH_INDEX")
    monkeypatch.setattr(torch_index, "PUBLIC_INDEX", f"{mirror.url}/whl")

    def run(*args, text=None, file="requirements.txt", gpu="none", offline=True, code=0):
        if text is not None:
            (tmp_path / file).write_text(text)
            args += ("--from", file)
        flags = ["--offline"] if offline else []
        assert main(["new", *args, *flags, "--gpu", gpu, "-o", "out/my.yaml", "--json"]) == code
        return json.loads(capsys.readouterr().out)

    return run


@pytest.fixture
def written(tmp_path):
    return tmp_path / "out" / "my.yaml"
