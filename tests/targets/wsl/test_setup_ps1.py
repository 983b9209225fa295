"""setup-wsl.ps1 under the real PowerShell 7, against the stand-in for wsl.exe."""

import gzip
import json
import os
import re
import subprocess
from dataclasses import replace

import pytest

from stackbuild.archives.tar_writer import LayerWriter
from stackbuild.base.files import bundled_folder
from stackbuild.base.progress import Reporter
from stackbuild.base.settings import Settings
from stackbuild.model import places
from stackbuild.model.lock_json import lock_to_json, read_lock
from stackbuild.net.mirrors import Mirrors
from stackbuild.store.store import Store
from stackbuild.targets.rendering import powershell_string
from stackbuild.targets.wsl import setup_scripts as scripts
from stackbuild.targets.wsl.failures import error_for
from stackbuild.targets.wsl.filesystem.distro import distro_chunks
from stackbuild.targets.wsl.places import COMPILE_COMMAND
from support.tools import needs
from support.wsl import Windows, needs_stand_in, programs

pytestmark = [needs("pwsh", "ldd"), needs_stand_in]

LOCK = replace(read_lock(bundled_folder("recipes") / "tf-2.7-cu112.lock.json"), name="tiny")
TOOLS = "sh bash test"
GPU = "NVIDIA GeForce RTX 3060, 560.94, 8.6"
AWKWARD = 'a "b c" \'d\' \u2019 $(exit) `n 中 \\" e\\'
# They stand in for the test's interpreter and for setup-wsl.sh, and tell what they were given.
PYTHON = '#!/bin/sh\necho "tested: $USER $*"\n[ -z "$FAIL" ]\n'
SHELL = 'printf "<%s>\\n" "$@" "$PIP_INDEX_URL"; exit 7'


def pwsh(script, **variables):
    env = os.environ | {"POWERSHELL_TELEMETRY_OPTOUT": "1", "POWERSHELL_UPDATECHECK": "Off"}
    env["DOTNET_TC_CallCountingDelayMs"] = "100000"  # Optimising costs more than so short a run.
    # A job in the background inherits a deafness to Ctrl-C.
    command = ["env", "--default-signal=INT", "pwsh", "-NoProfile", "-NonInteractive", *script]
    return subprocess.run(command, env=env | variables, capture_output=True, encoding="utf-8")


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    """A real export of a stack that has this machine's shell and little else."""
    home = tmp_path_factory.mktemp("home")
    store = Store(Settings(home, home / "cache"))
    ours = {f"{places.SYSTEM_COMMANDS}/python": PYTHON, places.LOCK: lock_to_json(LOCK)}

    def write(sink):
        writer = LayerWriter(sink, lambda count: None)
        for path, content in (
            programs(TOOLS) | {p: text.encode() for p, text in ours.items()}
        ).items():
            writer.small_file(path, content, 0o755)
        writer.close()

    image = store.save("tiny", {"architecture": "amd64", "os": "linux"}, [store.add_layer(write)])
    return b"".join(distro_chunks(store, image, Reporter()))


class Laptop(Windows):
    """With the rendered folder and its .wsl file among a user's downloads, line ends and all."""

    def __init__(self, folder, exported, **knobs):
        super().__init__(folder, **{"caller": "windows", "gpu": GPU, "chinese": True} | knobs)
        self.downloads = self.drive("c") / "李 O'Neil & co/[1] $x"
        scripts.render(LOCK, self.downloads, mirrors=Mirrors({}), index=None)
        self.script, self.image = self.downloads / scripts.POWERSHELL, self.downloads / "tiny.wsl"
        self.script.write_bytes(self.script.read_bytes().replace(b"\n", b"\r\n"))
        self.image.write_bytes(exported)

    @property
    def env(self):
        return super().env | {"LOCALAPPDATA": str(self.local_app_data)}

    def run(self, *arguments, **variables):
        return pwsh(["-File", self.script, *arguments], **self.env | variables)

    def add_own_distro(self, name, version=2):
        for path, content in programs(TOOLS).items():
            file = self.register(name, version=version) / path[1:]
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(content)
            file.chmod(0o755)

    def instead_of(self, verb, commands):
        """They may call `real` for the stand-in."""
        real = (self.bin / "wsl.exe").read_text().splitlines()[1]
        script = f'real() ({real})\ncase $1 in {verb}) {commands};; *) real "$@";; esac\n'
        (self.bin / "wsl.exe").write_text(f"#!/bin/sh\n{script}")

    def verbs(self):
        return {call[0] for call in self.calls()}


def run_each(*runs):
    """Each is a laptop and the script's options. They share a PowerShell, which starts slowly."""
    lines = []
    for laptop, options in runs:
        lines += [f"$env:{name} = {powershell_string(text)}" for name, text in laptop.env.items()]
        given = " ".join(f"-{name} {powershell_string(str(x))}" for name, x in options.items())
        lines.append(f"$LASTEXITCODE = 0; & {powershell_string(str(laptop.script))} {given}")
        lines.append('Write-Host "<end>$LASTEXITCODE<end>"; [Console]::Error.Write("<end>")')
    finished = pwsh(["-Command", "\n".join(lines)])
    said, errors = finished.stdout.split("<end>"), finished.stderr.split("<end>")
    each = zip(said[1::2], said[:-1:2], errors[:-1], strict=True)
    return [subprocess.CompletedProcess((), int(code), *output) for code, *output in each]


@pytest.fixture
def laptop(tmp_path, exported):
    return Laptop(tmp_path, exported)


def assert_says(finished, code, **values):
    failure = error_for(code, **values)
    said = " ".join(
        re.sub(r"\x1b\[[\d;]*m|WARNING:", "", finished.stdout + finished.stderr).split()
    )
    assert " ".join(f"{failure.message} {failure.hint}".split()) in said


def test_with_no_options_it_installs_the_file_beside_it_and_never_over_a_distro(laptop):
    laptop.set(default_version=1, ignores_utf8=True)
    finished = laptop.run()
    assert finished.returncode == 0, finished.stderr
    assert re.search(r"tested: stack .*stackbuild-test --require-gpu\n", finished.stdout)
    assert ["--distribution", "tiny", "--user", "root", "--exec", COMPILE_COMMAND] in laptop.calls()
    before = laptop.distros()
    assert (before["tiny"]["version"], before["tiny"]["oobe"]) == (2, True)
    assert before["tiny"]["location"] == str(laptop.local_app_data / "wsl/tiny")
    again = laptop.run("-Name", "TINY")
    assert_says(again, "distro-exists", name="TINY")
    assert (again.returncode, laptop.distros()) == (1, before)


def test_an_older_wsl_imports_and_a_failed_test_keeps_the_distro(laptop):
    laptop.set(version="2.0.14.0")
    location = laptop.drive("d") / 'new 盘/it\'s "here"'
    finished = laptop.run("-Name", "mine", "-Location", location, WSLENV="FAIL", FAIL="yes")
    assert (finished.returncode, laptop.distros()["mine"]["location"]) == (1, str(location))
    assert "installed, but failed its test" in finished.stderr
    assert "--import" in laptop.verbs()


def test_each_failure_has_its_remedy_and_registers_nothing(tmp_path, exported):
    causes = {
        "no-wsl": {"version": "absent"},
        "old-wsl": {"version": "inbox"},
        "old-windows": {"windows_build": 19041},
        "virtualisation-off": {"error": "HCS_E_HYPERV_NOT_INSTALLED", "ignores_utf8": True},
        "disk-full": {"disk_full_after": 1000},
    }
    laptops = [Laptop(tmp_path / code, exported, **knobs) for code, knobs in causes.items()]
    runs = run_each(*((laptop, {}) for laptop in laptops))
    for code, laptop, finished in zip(causes, laptops, runs, strict=True):
        assert_says(finished, code)
        assert (finished.returncode, laptop.distros()) == (1, {})


def test_a_gpu_that_cannot_serve_is_a_warning(tmp_path, exported):
    gpus = {
        "no-gpu": "No devices were found",
        "old-driver": "GeForce GTX 1060, 471.11",
        "old-gpu": "GeForce GTX 960M, 560.94, 5.0",
    }
    runs = run_each(*((Laptop(tmp_path / c, exported, gpu=gpu), {}) for c, gpu in gpus.items()))
    for code, finished in zip(gpus, runs, strict=True):
        assert_says(finished, code, driver="471.11", needed="495", gpu="GeForce GTX 960M")
        assert finished.returncode == 0
        assert "--require-gpu" not in finished.stdout


def test_a_new_distro_that_does_not_start_is_taken_back(laptop):
    laptop.add_own_distro("Ubuntu")
    laptop.instead_of("--distribution", "echo Wsl/Service/E_OUTOFMEMORY; exit 255")
    assert_says(laptop.run(), "no-memory")
    assert list(laptop.distros()) == ["Ubuntu"]
    assert ["--unregister", "tiny"] in laptop.calls()


def test_ctrl_c_during_the_import_leaves_nothing_registered(laptop):
    laptop.instead_of("--install", 'real "$@"; kill -INT $PPID; exec sleep 30')
    laptop.run()
    assert ("--install" in laptop.verbs(), laptop.distros()) == (True, {})


def test_a_distro_that_takes_the_name_meanwhile_is_not_touched(laptop):
    laptop.register("tiny")
    laptop.instead_of("--list", "true")
    assert_says(laptop.run(), "distro-exists", name="tiny")
    assert (list(laptop.distros()), "--unregister" in laptop.verbs()) == (["tiny"], False)


def test_bad_input_is_refused_before_wsl_changes(laptop, exported):
    (laptop.downloads / "cut.wsl").write_bytes(exported[:-2000])
    cases = {
        "There is no file": {"Image": laptop.downloads / "none.wsl"},
        "is not a .wsl file of tiny": {"Image": laptop.script},
        "is cut short": {"Image": laptop.downloads / "cut.wsl"},
        "我的 x is not a valid name": {"Name": "我的 x"},
        "folder for the distro is in use": {"Location": laptop.downloads},
    }
    runs = run_each(*((laptop, options) for options in cases.values()))
    for message, finished in zip(cases, runs, strict=True):
        assert (message in finished.stderr, finished.returncode) == (True, 2), finished.stderr
    assert laptop.verbs() == {"--version", "--list"}


def test_a_file_is_known_by_its_recipe_and_an_earlier_one_by_its_name(laptop, exported):
    def with_marker(name, change):
        content = gzip.decompress(exported)
        size = int(content[124:135], 8)
        marker = json.dumps(change(json.loads(content[512 : 512 + size]))).encode().ljust(size)
        path = laptop.downloads / f"{name}.wsl"
        path.write_bytes(gzip.compress(content[:512] + marker))
        return laptop, {"Image": path}

    namesake, renamed, earlier = run_each(
        with_marker("namesake", lambda marker: marker | {"recipe_fingerprint": "f" * 64}),
        with_marker("renamed", lambda marker: marker | {"name": "tiny-2"}),
        with_marker("earlier", lambda marker: {"name": marker["name"]}),
    )
    assert "is not a .wsl file of tiny" in namesake.stderr
    # Only a file that is accepted as the stack's gets as far as the check of its end.
    assert "is cut short" in renamed.stderr
    assert "is cut short" in earlier.stderr


def test_the_shell_script_gets_its_options_as_they_were_typed(laptop):
    laptop.add_own_distro("Ubuntu-22.04")
    (laptop.downloads / scripts.SHELL).write_text(SHELL)
    options = ["-Prefix", AWKWARD, "-RunSteps", "-IndexUrl", "https://me:hunter2@example.org/a"]
    finished = laptop.run("-Distro", "ubuntu-22.04", *options)
    given = ["--prefix", AWKWARD, "--run-steps", "--require-gpu", options[-1]]
    assert (finished.returncode, finished.stdout) == (7, "".join(f"<{x}>\n" for x in given))
    assert "hunter2" not in json.dumps(laptop.calls())


def test_a_distro_that_cannot_take_the_stack_is_named(laptop):
    laptop.add_own_distro("Old", version=1)
    old, other = run_each((laptop, {"Distro": "Old"}), (laptop, {"Distro": "Other"}))
    assert_says(old, "wsl-1", name="Old")
    assert_says(other, "no-distro", name="Other")


def test_it_is_ascii_with_none_of_the_syntax_that_5_1_lacks_and_quoted_text_stays_text(laptop):
    assert laptop.script.read_bytes().isascii()
    check = f"""
        $tokens = $null; $errors = $null
        $null = [Management.Automation.Language.Parser]::ParseFile($env:FILE, [ref] $tokens, [ref] $errors)
        $newer = 'AndAnd', 'OrOr', 'QuestionMark', 'QuestionQuestion', 'QuestionQuestionEquals',
            'QuestionDot', 'QuestionLBracket', 'Clean'
        @($errors) + @($tokens | Where-Object {{ $newer -contains $_.Kind }}) | ForEach-Object {{ "$_" }}
        {powershell_string(AWKWARD)}
    """  # noqa: E501
    assert pwsh(["-Command", check], FILE=str(laptop.script)).stdout == f"{AWKWARD}\n"
