"""Finds the causes behind an error log or a failed check."""

import io
import sys
from contextlib import nullcontext
from functools import partial
from pathlib import Path

from stackbuild.base.errors import InputError
from stackbuild.base.files import CHUNK, decode_text
from stackbuild.doctor.diagnosis.diagnose import Diagnosis, diagnose
from stackbuild.doctor.diagnosis.stacks import explain_in_stack, suggest_stack
from stackbuild.doctor.diagnosis.text import check_length
from stackbuild.doctor.replacement import Replacement
from stackbuild.model.finding import Finding


def diagnose_log(file: str) -> tuple[Diagnosis, Replacement | None]:
    """Returns the causes in a log, and a stack that avoids them. `-` is the standard input."""
    if file == "-" and sys.__stdin__ is None:
        hint = "Give the log's path, or pipe the log in."
        raise InputError("file-unreadable", "Cannot read the standard input: it is closed.", hint)
    try:
        check_length(0 if file == "-" else Path(file).stat().st_size)
        with nullcontext(sys.stdin.buffer) if file == "-" else Path(file).open("rb") as log:
            diagnosis = diagnose(decode_text(iter(partial(log.read, CHUNK), b""), "replace"))
    except OSError as error:
        message = f"Cannot read {file[:200]}: {error.strerror}."
        raise InputError("file-unreadable", message, "Check the path, or paste with -.") from None
    return diagnosis, suggest_stack(diagnosis)


def explain(output: str, *, in_stack: bool) -> list[Finding]:
    """Returns the causes behind the output of a failed check, the likeliest first."""
    return explain_in_stack(output) if in_stack else list(diagnose(io.StringIO(output)).findings)
