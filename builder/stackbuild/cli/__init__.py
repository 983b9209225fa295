"""Parses the command line, calls `app`, and prints the result. No other package prints."""

import errno
import sys
from collections.abc import Sequence
from contextlib import suppress
from itertools import takewhile

import click

from stackbuild import __version__
from stackbuild.base.errors import FREE_SPACE, InputError, StackbuildError
from stackbuild.cli.menu import Menu
from stackbuild.cli.output import print_error
from stackbuild.cli.streams import prepare_streams, restart_if_ascii

_INTERRUPTED = 130


@click.group(cls=Menu, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="stackbuild")
def _stackbuild() -> None:
    """Build locked, smoke-tested TensorFlow and PyTorch stacks with the right CUDA.

    STACK is a recipe's path, a name from `stackbuild list`, or a built image's name.
    `stackbuild COMMAND --help` describes a command.
    """


def main(args: Sequence[str] | None = None) -> int:
    """Run a command line, by default this process's, and return its exit code."""
    if args is None:
        restart_if_ascii()
    args = list(sys.argv[1:] if args is None else args)
    prepare_streams()
    try:
        return _stackbuild.main(args, "stackbuild", standalone_mode=False) or 0
    except click.exceptions.NoArgsIsHelpError as usage:
        with suppress(OSError):
            usage.show()
        return usage.exit_code
    except click.Abort:
        error = StackbuildError(
            "interrupted", "Interrupted.", "Finished work is kept for next time."
        )
        error.exit_code = _INTERRUPTED
    except click.UsageError as usage:
        command = usage.ctx.command_path if usage.ctx else "stackbuild"
        error = InputError("usage", usage.format_message(), f"See `{command} --help`.")
    except OSError as failure:
        error = _from_os_error(failure)
    except UnicodeEncodeError as failure:
        letters = ascii(failure.object[failure.start : failure.end])
        message = f"The text {letters} cannot be written in the encoding {failure.encoding}."
        hint = "Use a UTF-8 locale, or set PYTHONUTF8=1. Check that file names are valid text."
        error = InputError("bad-encoding", message, hint)
    except StackbuildError as failure:
        error = failure
    with suppress(OSError):  # If the stream is closed or full, the exit code must suffice.
        print_error(error, as_json="--json" in takewhile(lambda arg: arg != "--", args))
    return error.exit_code


def _from_os_error(failure: OSError) -> StackbuildError:
    if failure.errno in (errno.ENOSPC, errno.EDQUOT):
        return StackbuildError("disk-full", "The disk is full.", FREE_SPACE)
    message = f"{failure.filename}: {failure.strerror}." if failure.filename else f"{failure}."
    hint = "Check the path and its permissions. If it is in the store, STACKBUILD_HOME moves that."
    return StackbuildError("os-error", message, hint)
