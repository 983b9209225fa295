"""Builds source packages for the tiny loopback stacks, whose `python` package is a dummy.

No sandbox can run such a stack, so their builds run on the tests' own Python. In a test that
calls the solver, pass `HostBuilder()` as the builder. In a test that runs the command, add
`ON_HOST` to its environment.
"""

import subprocess

from stackbuild.base.holds import temporary_folder
from stackbuild.build.wheels.builder import HostRunner
from stackbuild.build.wheels.pep517 import build_wheel
from stackbuild.build.wheels.source import open_source

NO_DOCKER = {"DOCKER_HOST": "unix:///nonexistent/docker.sock"}
ON_HOST = {**NO_DOCKER, "STACKBUILD_BUILD_ON_HOST": "true"}


class HostBuilder:
    """Runs the real build steps with no sandbox, and lists the names that it was given."""

    def __init__(self):
        self.built = []
        self.compiled = []
        """The name and the `Compilation` of each package that was compiled."""

    def build(self, source, name, into, *, system, python, get_wheels, day, subdirectory=""):
        self.built.append(name)
        with temporary_folder() as scratch:
            opened = open_source(source, name, subdirectory, scratch)
            return build_wheel(HostRunner(), opened, get_wheels, day, into)

    def compile(self, source, name, into, compilation, *, get_wheels, day, subdirectory=""):
        """Compiles nothing: the sources of these tests hold their finished wheels."""
        if not compilation.only_metadata:
            self.compiled.append((name, compilation))
        with temporary_folder() as scratch:
            opened = open_source(source, name, subdirectory, scratch)
            return build_wheel(HostRunner(), opened, get_wheels, day, into)


def no_tools(requirements, python, day):
    raise AssertionError(f"The build asked for {requirements}.")


def git(folder, *arguments):
    author = ("-c", "user.name=Tests", "-c", "user.email=tests@example.org")
    command = ["git", *author, *map(str, arguments)]
    return subprocess.check_output(command, cwd=folder, text=True).strip()


def commit_and_tag(folder, tag):
    """Makes a repository of the folder, with one tagged commit."""
    for arguments in (["init", "-q"], ["add", "."], ["commit", "-qm", "Start"], ["tag", tag]):
        git(folder, *arguments)
