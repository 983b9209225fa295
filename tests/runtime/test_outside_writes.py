"""A write outside the shared folders reaches the host or fails. It is never lost."""

import os
import tempfile
from pathlib import Path

import pytest

pytestmark = pytest.mark.real

TRY_WRITES = """for folder in "$@"; do
    (mkdir -p "$folder" && echo result > "$folder/file") 2>/dev/null && echo "$folder"
done; true"""


@pytest.fixture
def folder_in():
    """Returns a function that makes a temporary folder directly in a folder of the system."""
    made = []

    def make(parent):
        if not os.access(parent, os.W_OK):
            pytest.skip(f"cannot write in {parent}")
        made.append(tempfile.TemporaryDirectory(dir=parent))
        return Path(made[-1].name)

    yield make
    for folder in made:
        folder.cleanup()


def written(run, *folders, **options):
    result = run("sh", "-c", TRY_WRITES, "sh", *folders, **options)
    assert result.returncode == 0, result.stderr
    return result.stdout.split()


@pytest.mark.parametrize("parent", ["/tmp", "/var/tmp", "/dev/shm", "/opt"])
def test_a_write_beside_the_project_fails(run, folder_in, parent):
    project = folder_in(parent) / "paper" / "code"
    project.mkdir(parents=True)
    outside = ("../results", "../../results", "/results", "/opt/results", "/var/tmp/results")
    inside = ("results", "/tmp/scratch", "/dev/shm/scratch")
    assert written(run, *outside, *inside, cwd=project) == [*inside]
    assert (project / "results/file").read_text() == "result\n"


def test_a_project_directly_in_tmp_cannot_write_beside_itself(run, folder_in):
    project, sibling, deep = folder_in("/tmp"), folder_in("/tmp"), folder_in("/tmp") / "data"
    deep.mkdir()
    outside = ("../results", f"{project}/../results", f"{sibling}/../results", f"{deep}/../results")
    inside = (f"{project}/a", f"../{sibling.name}/a", f"../{deep.parent.name}/data/a", f"{deep}/b")
    options = ["-v", str(sibling), "-v", str(deep)]
    found = written(run, *outside, *inside, "/tmp/scratch", cwd=project, options=options)
    assert found == [*inside, "/tmp/scratch"]
    assert all((project / folder / "file").is_file() for folder in inside)


def test_a_write_beside_a_volume_fails(run, tmp_path):
    targets = ("/data/set", "/tmp/set", "/tmp/more/set", "/opt/sets/one")
    options = [f"--volume={tmp_path}:{target}" for target in targets]
    beside = [f"{target}/../results" for target in targets]
    assert written(run, *beside, *targets, options=options) == [*targets]


def test_in_tmp_itself_writes_reach_the_host(run, folder_in):
    folder = folder_in("/tmp")
    assert written(run, str(folder), "../results", cwd="/tmp") == [str(folder)]
    assert (folder / "file").is_file()
