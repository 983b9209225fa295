"""Audits the binaries of a stack, a wheel, a folder or one library."""

import os
from pathlib import Path

from stackbuild.app.stacks import built_image
from stackbuild.app.workspace import Workspace
from stackbuild.base.errors import InputError
from stackbuild.base.files import is_file
from stackbuild.compat.gpus import Gpu, find_gpu
from stackbuild.verify.audit.report import Audit, audit_image, audit_path, host_gpu


def audit_target(
    workspace: Workspace, target: str, gpu_name: str | None
) -> tuple[Audit, Gpu | None]:
    """Returns the audit of STACK or PATH, and the named GPU or else this machine's."""
    store, reporter = workspace.store, workspace.reporter
    gpu = None if gpu_name is None else find_gpu(gpu_name)
    if _is_path(workspace, target):
        found = audit_path(Path(target), reporter)
    else:
        with store.in_use():
            found = audit_image(store, built_image(target, store), reporter)
    return found, host_gpu(found) if gpu_name is None else gpu


def _is_path(workspace: Workspace, target: str) -> bool:
    if target.lower().endswith((".yaml", ".yml")) or workspace.store.find(target):
        return False
    if is_file(target) or os.path.isdir(target):  # noqa: PTH112
        return True
    if Path(target).name != target or target.lower().endswith((".whl", ".so")):
        message = f"{target!r} is not a file or a folder."
        raise InputError("no-such-path", message, "Check the path.")
    return False
