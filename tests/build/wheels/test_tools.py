"""How build tools are chosen, with tiny backends that run on the tests' own Python."""

import zipfile
from datetime import date

import pytest

from stackbuild.base.errors import InputError
from stackbuild.resolve.wheel_builder import BuildFailedError
from support.builder import HostBuilder
from support.packages import sdist, wheel

PERIOD = date(2020, 1, 31)
RIGHT = wheel("demo", "1.0")
FAILS = "raise SystemExit('too old')"


def gives(built):
    """Returns the source of a backend that builds the wheel `built`."""
    return (
        "def build_wheel(folder, settings):\n"
        f"    open(folder + '/{built.filename}', 'wb').write({built.content!r})\n"
    )


class Project:
    """A project folder, and an index that answers by the last upload day."""

    def __init__(self, folder):
        self.folder = folder
        self.source = folder / "demo"
        self.source.mkdir()
        self.requests = []
        self.declare('[build-system]\nrequires = ["tool"]\nbuild-backend = "tool"')

    def declare(self, text):
        (self.source / "pyproject.toml").write_text(text, encoding="utf-8")

    def build(self, tools):
        """`tools` returns the packages for some requirements and a day, or None if none fit."""

        def get_wheels(requirements, python, day):
            self.requests.append((requirements, day))
            if (packages := tools(requirements, day)) is None:
                raise InputError("conflict", "Nothing fits.", "")
            return [package.write(self.folder / "tools") for package in packages]

        (into := self.folder / "built").mkdir()
        return HostBuilder().build(
            self.source, "demo", into, system=None, python="3.8", get_wheels=get_wheels, day=PERIOD
        )

    def build_with(self, period, newest):
        """Builds with the source of the backend `tool`, as it was in the period and as it is."""
        tools = {PERIOD: period, None: newest}
        return self.build(
            lambda _, day: tools[day] and [wheel("tool", "1", {"tool.py": tools[day]})]
        )


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)


def test_the_periods_tools_are_enough_if_they_work(project):
    assert project.build_with(gives(RIGHT), FAILS).read_bytes() == RIGHT.content
    assert project.requests == [(["tool"], PERIOD)]


@pytest.mark.parametrize(
    "period",
    [
        None,
        FAILS,
        gives(wheel("UNKNOWN", "0.0.0")),
        gives(wheel("demo", "0.0.0")),
        gives(wheel("demo", "1.0", {})),
    ],
    ids=["none-fit", "fails", "no-name", "no-version", "no-files"],
)
def test_the_newest_tools_take_over_where_the_periods_cannot_do_it(project, period):
    built = project.build_with(period, gives(RIGHT))
    assert built.read_bytes() == RIGHT.content
    assert list(built.parent.iterdir()) == [built]


def test_a_project_that_has_no_version_still_builds(project):
    built = project.build_with(gives(wheel("demo", "0.0.0")), FAILS)
    assert built.name == "demo-0.0.0-py3-none-any.whl"


@pytest.mark.parametrize("wrong", [wheel("other", "1.0"), wheel("demo", "2.0")])
def test_a_wheel_that_contradicts_its_project_is_refused(project, wrong):
    project.declare(
        '[build-system]\nrequires = ["tool"]\nbuild-backend = "tool"\n'
        '[project]\nname = "Demo"\nversion = "1.0"'
    )
    with pytest.raises(BuildFailedError, match=f"its build gave {wrong.filename}"):
        project.build_with(gives(wrong), None)


def test_a_project_table_needs_a_setuptools_that_reads_it(project):
    project.declare('[project]\nname = "demo"\nversion = "1.0"')
    with pytest.raises(BuildFailedError, match=r"no build tools fit\. Nothing fits"):
        project.build_with(None, None)
    assert all("setuptools>=61" in requirements for requirements, _ in project.requests)


def test_an_old_project_on_a_new_stack_gets_pkg_resources(project):
    def tools(requirements, day):
        old = {"pkg_resources.py": ""} if "setuptools<81" in requirements else {}
        return [wheel("tool", "1", {"tool.py": f"import pkg_resources\n{gives(RIGHT)}", **old})]

    assert project.build(tools).read_bytes() == RIGHT.content


def test_a_backend_gets_the_further_tools_that_it_asks_for(project):
    backend = (
        f"import subprocess\n{gives(RIGHT)}    subprocess.check_call(['helper'])\n"
        "def get_requires_for_build_wheel(settings): return ['helper>=1']"
    )
    tool = wheel("tool", "1", {"tool.py": backend})
    helper = wheel(
        "helper", "1", {"helper.py": "def main(): pass"}, entry_points=["helper = helper:main"]
    )
    built = project.build(lambda needs, day: [tool, helper][: len(needs)])
    assert built.read_bytes() == RIGHT.content
    assert project.requests == [(["tool"], PERIOD), (["tool", "helper>=1"], PERIOD)]


@pytest.mark.parametrize("text", ["x @ file:///home/me/x-1-py3-none-any.whl", "-r /etc/hosts", "."])
def test_a_build_cannot_ask_for_a_file_of_the_host(project, text):
    asking = f"def get_requires_for_build_wheel(settings): return [{text!r}]"
    with pytest.raises(BuildFailedError, match="not a package of an index"):
        project.build_with(asking, None)
    assert all(requirements == ["tool"] for requirements, _ in project.requests)


def test_a_failure_shows_the_end_of_the_log_as_plain_text(project):
    noisy = "print('noise\\n' * 50); raise SystemExit('\\x1b[31mno compiler\\x07')"
    with pytest.raises(BuildFailedError) as raised:
        project.build_with(noisy, None)
    assert raised.value.reason == "\n  noise" * 9 + "\n  no compiler"


@pytest.mark.parametrize(
    "text", ["[build-system", "build-system = 1", "[build-system]\nrequires = 'tool'"]
)
def test_a_damaged_pyproject_is_named(project, text):
    project.declare(text)
    with pytest.raises(BuildFailedError, match=r"its pyproject\.toml is not valid"):
        project.build_with(None, None)


def test_a_zipped_sdist_builds(project, tmp_path):
    with zipfile.ZipFile(tmp_path / "demo-1.0.zip", "w") as archive:
        archive.write(project.source / "pyproject.toml", "demo-1.0/pyproject.toml")
    project.source = tmp_path / "demo-1.0.zip"
    assert project.build_with(gives(RIGHT), None).read_bytes() == RIGHT.content


def test_an_sdist_must_give_its_own_version(project, tmp_path):
    project.source = sdist("demo", "2.0", backend=gives(RIGHT)).write(tmp_path)
    with pytest.raises(BuildFailedError, match=r"not version 2\.0"):
        project.build_with(None, None)
