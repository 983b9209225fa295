import time
from contextlib import contextmanager

import pytest

from stackbuild.base.platforms import memory_limit
from stackbuild.base.progress import Reporter
from stackbuild.base.settings import Settings
from stackbuild.build import logs

BEFORE = "[1/2] c++ -Werror=format -c a.cpp\na.cpp:3:1: warning: an error may follow\nFAILED: a.o\n"
AFTER = (
    "\nninja: build stopped.\n" + "  File x.py\n" * 20 + "RuntimeError: Error compiling objects\n"
)


@pytest.mark.parametrize(
    "error",
    [
        "/build/a.cpp:5:10: fatal error: glm/glm.hpp: No such file or directory",
        '/build/a.cu(66): error: identifier "AT_CHECK" is undefined',
        "nvcc fatal   : Unsupported gpu architecture 'compute_89'",
        "nvcc error   : 'cicc' died due to signal 9 (Kill signal)",
        "ptxas /tmp/a.ptx, line 80; error   : Feature '.bf16' requires .target sm_80 or higher",
        "c++: fatal error: Killed signal terminated program cc1plus",
        "/opt/stack/compiler_compat/ld: cannot find -lfoo: No such file or directory",
        "CMake Error at CMakeLists.txt:4 (find_package):",
    ],
)
def test_a_failure_starts_with_the_compilers_first_error(tmp_path, error):
    (log := tmp_path / "log").write_text(f"{BEFORE}\x1b[31m{error}\nb.c:1:1: error: later{AFTER}")
    assert logs.summary(log).splitlines()[1] == f"  {error}"


def test_any_other_failure_shows_the_last_lines(tmp_path):
    (log := tmp_path / "log").write_text(BEFORE + AFTER)
    assert logs.summary(log).endswith("\n  RuntimeError: Error compiling objects")


def test_a_kept_log_is_whole_but_for_credentials(tmp_path):
    (log := tmp_path / "log").write_text(f"{BEFORE}from https://li:secret@example.org/simple\n")
    sentence = logs.keep(log, "../a/b@main", Settings(tmp_path, tmp_path))
    kept = tmp_path / "build-logs/a-b-main.log"
    assert sentence.endswith(str(kept))
    assert kept.read_text() == f"{BEFORE}from https://example.org/simple\n"


def test_progress_counts_the_files_of_several_ninja_runs(tmp_path):
    shown = []

    class Watcher(Reporter):
        @contextmanager
        def status(self, label):
            yield lambda text: shown.append(f"{label}: {text}")

    (log := tmp_path / "log").write_text("[1/2] a\n[2/2] b\ng++ -shared a.o\n[1/4] c\n")
    with logs.watching(log, "ops", Watcher()):
        while not shown:
            time.sleep(0.05)
    assert shown[0] == "ops: files done: 3 of 6"


@pytest.mark.parametrize(
    ("own", "files", "limit"),
    [
        ("0::/job/step", {"job/memory.max": "4000\n", "job/step/memory.max": "max\n"}, 4000),
        ("5:cpu:/a\n4:memory:/a", {"memory/a/memory.limit_in_bytes": "300\n"}, 300),
        ("0::/", {}, None),
    ],
)
def test_jobs_keep_to_a_schedulers_memory_limit(tmp_path, own, files, limit):
    for name, text in {"own": own, **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert memory_limit(tmp_path, tmp_path / "own") == limit
