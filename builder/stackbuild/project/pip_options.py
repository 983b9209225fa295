"""Reads the pip options that tell where a project's packages come from.

An index that may hold private packages is never left out, since the recipe would then take public
packages of the same names. If a recipe cannot name it, reading fails.
"""

import os
import re
from dataclasses import replace
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import url2pathname

from pypi_simple import PYPI_SIMPLE_ENDPOINT

from stackbuild.base.errors import InputError, StackbuildError
from stackbuild.base.masking import redact
from stackbuild.compat.torch_index import is_pytorch_index
from stackbuild.model.recipe import NO_CUDA
from stackbuild.net.mirrors import require_trusted
from stackbuild.project.knowledge import known
from stackbuild.project.model import Project, omitting, without_login
from stackbuild.recipe.document import Text

_INDEX_FLAGS = ("-i", "--index-url", "--pypi-url", "--extra-index-url")
_LINK_FLAGS = ("-f", "--find-links")
_BUILD_TAG = re.compile(r"(?<![a-z])(?:cpu|cu(?:da)?(\d{1,2})(\d))(?![a-z\d])")
_LAID_OUT_AS_PYTORCHS = re.compile(
    r"/(whl|pytorch-wheels)(/(lts/[\d.]+|nightly|test))?(/(cu\d+|cpu|rocm[\d.]*|xpu))?"
    r"(?(4)(/torch\w*\.html)?|/torch\w*\.html)/?$"
)
# JAX's builds, and extensions that were compiled for one build of PyTorch.
_PAGE_OF_BUILDS = re.compile(r"jax[-_]\w*releases|/torch-?\d+\.\d")


def read_option(flag: str, line: Text) -> Project:
    """Returns what one option adds to a project."""
    value, shown = line.value, f"{flag} {line.value}".strip()
    if flag == "--no-index":
        return Project(no_index=True)
    if flag not in (*_INDEX_FLAGS, *_LINK_FLAGS):
        return omitting(shown, "an option of pip's that a recipe has no use for")
    is_links = flag in _LINK_FLAGS
    if is_links and not re.match(r"https?://", value):
        return Project(links=(_folder(line),))
    if _is_frameworks(value) or (is_links and _PAGE_OF_BUILDS.search(value)):
        root = _is_frameworks(value) and re.match(r"https://[!-~]+/whl(?=/)", redact(value))
        left_out = omitting(shown, "the recipe's own keys choose the framework's build")
        return replace(left_out, cuda=cuda_in(value), torch_index=root[0] if root else None)
    if _is_public_mirror(value):
        return omitting(shown, "PyPI or a public mirror of it, which belongs in pip's settings")
    _require_usable(line)
    if is_links:
        return Project(links=(value,), cuda=cuda_in(value), warnings=login_warning(value))
    cuda = cuda_in(layout[0]) if (layout := _LAID_OUT_AS_PYTORCHS.search(value)) else None
    return Project(indexes=(redact(value).rstrip("/"),), cuda=cuda, warnings=login_warning(value))


def unusable_source(problem: str, hint: str) -> InputError:
    """Returns the error for a source of packages that a recipe cannot use."""
    return InputError(
        "project-index",
        f"{without_login(problem)} No recipe was written, as it could take public packages in"
        " place of the project's own.",
        f"{hint}\nIf PyPI has all that the project needs from there, remove that line from the"
        " project's file.",
    )


def login_warning(url: str) -> tuple[str, ...]:
    if redact(url) == url or url.startswith("git+ssh://git@"):
        return ()
    return (f"{redact(url)} had a login or a query, which the recipe lacks. Use ~/.netrc.",)


def cuda_in(text: str) -> str | None:
    """Returns the CUDA that a tag such as `cu111` or `cpu` in `text` stands for."""
    tag = _BUILD_TAG.search(text)
    return tag and (f"{tag[1]}.{tag[2]}" if tag[1] else NO_CUDA)


def local_path(written: str, beside: Path) -> Path:
    """Returns the place that a path or a file: address in the file `beside` names."""
    text = re.sub(r"^(file:/*)?(\$\{PROJECT_ROOT\}|\{root:uri\})", ".", written)
    if text.startswith("file:"):
        text = url2pathname(re.sub(r"^file:(//(localhost)?)?", "", text))
    return beside.parent / text.replace("\\", "/")


def _is_frameworks(url: str) -> bool:
    """Tells whether this is PyTorch's index or a mirror. Other publishers use its layout too."""
    is_mirror = "torch" in redact(url).lower() and _LAID_OUT_AS_PYTORCHS.search(url)
    return is_pytorch_index(url) or bool(is_mirror)


def _is_public_mirror(url: str) -> bool:
    host = re.match(r"https?://([\w.-]+)(/|$)", redact(url).lower())
    if not host:
        return False
    operator = re.sub(r"^((pypi|mirrors?)\.)+", "", host[1])
    is_listed = operator != host[1] and operator in known()["pypi_operators"]
    return is_listed or host[1] == urlsplit(PYPI_SIMPLE_ENDPOINT).hostname


def _require_usable(line: Text) -> None:
    address = redact(line.value)
    if "${" in address:
        problem = f"{line.path} names the index {address}, whose address holds a variable."
        raise unusable_source(problem, "Write the address out, and keep its login in ~/.netrc.")
    try:
        require_trusted(address)
        is_usable = bool(re.fullmatch(r"https?://[!-~]+", address))
    except (StackbuildError, ValueError):
        is_usable = False
    if not is_usable:
        problem = f"{line.path} names the index {address}, which is not an https:// address."
        raise unusable_source(problem, "Give its https:// address there.")


def _folder(line: Text) -> Path:
    folder = local_path(line.value, line.path)
    if not os.path.isdir(folder):  # noqa: PTH112  # Path.is_dir raises if the name is too long.
        problem = f"{line.path} looks for packages in {line.value}, and no such folder is here."
        raise unusable_source(problem, f"Put the folder beside {line.path.name}.")
    return folder
