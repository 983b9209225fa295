"""Runs `python -m publishing STEP`. Inputs are environment variables, which no shell parses."""

import sys

import click

from publishing import catalogue, release, stack
from publishing.runner import annotate
from stackbuild.base.errors import StackbuildError

try:
    click.Group(commands=[*stack.STEPS, *catalogue.STEPS, *release.STEPS])()
except StackbuildError as error:
    annotate("error", f"{error.message}\n{error.hint}")
    sys.exit(error.exit_code)
