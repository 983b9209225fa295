import pytest

from stackbuild.model.wheel_origin import FOLDER, WheelOrigin
from stackbuild.resolve.pypi.sources import Source, read_needs

EXTENSION = "setup(ext_modules=[Extension('a', ['a.c'])])"


@pytest.fixture
def needs_of(tmp_path):
    def needs_of(files):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)
        return read_needs(Source(tmp_path, "demo", WheelOrigin(FOLDER)), "torch")

    return needs_of


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"setup.py": "setup()", "a.py": "import torch"}, ""),
        ({"setup.py": "setup()", "other/a.cu": "", "other/setup.py": EXTENSION}, "cuda"),
        ({"setup.py": EXTENSION, "a.c": ""}, "extension"),
        ({"setup.py": f"try:\n    import torch\n{EXTENSION}", "a.cpp": ""}, "extension framework"),
        (
            {"setup.py": EXTENSION, "a.cu": "#include <torch/extension.h>"},
            "extension cuda framework",
        ),
        ({"setup.py": "os.system('make')", "Makefile": "nvcc a.cc", "a.cc": ""}, "extension cuda"),
        ({"pyproject.toml": '[build-system]\nrequires = [\n  "torch>=2",\n]\n'}, "framework"),
        ({"pyproject.toml": '[project]\ndependencies = ["torch"]\n'}, ""),
    ],
)
def test_the_files_show_what_a_build_needs(needs_of, files, expected):
    needs = needs_of(files)
    found = {
        "extension": needs.declares_extension,
        "cuda": needs.uses_cuda,
        "framework": needs.uses_framework,
    }
    assert [name for name in found if found[name]] == expected.split()


def test_undeclared_tools_and_headers_are_found(needs_of):
    files = {"setup.py": "import numpy as np", "a.pyx": "", "a.cu": "# include <curand_kernel.h>"}
    needs = needs_of(files | {"CMakeLists.txt": ""})
    assert (needs.tools, needs.headers, needs.apt) == (("cython", "numpy"), {"curand"}, ("cmake",))
