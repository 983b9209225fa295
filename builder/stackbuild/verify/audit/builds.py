"""What a framework outside a stack was built with, as no lock says."""

import re
from collections.abc import Iterator
from dataclasses import replace

from stackbuild.compat.cuda import known_toolkit, sonames
from stackbuild.compat.frameworks import load_framework
from stackbuild.compat.versions import minor, within
from stackbuild.verify.audit.loader import Request
from stackbuild.verify.audit.tree import Tree


def tensorflow_requests(tree: Tree) -> Iterator[Request]:
    """TensorFlow puts its sonames together at run time, so no binary's strings have them."""
    for path, text in tree.texts().items():
        if not path.endswith("/build_info.py"):
            continue
        cuda, cudnn = _version("cuda_version", text), _version("cudnn_version", text)
        if not (cuda and cudnn and known_toolkit(cuda)):
            continue
        builds = [build for build in load_framework("tensorflow").builds if build.cuda]
        same = [build for build in builds if build.cuda and within(cuda, f"{build.cuda}..")]
        build = replace((same or builds[:1])[-1], cuda=cuda, cudnn=cudnn)
        yield from (Request((soname,), "TensorFlow") for soname in sonames(build, cuda))


def torch_cudnn(tree: Tree) -> str | None:
    """The cuDNN that old PyTorch has linked into its own library."""
    for path, text in tree.texts().items():
        if path.endswith("/torch/version.py") and (release := _version("__version__", text)):
            for build in load_framework("torch").builds:
                if build.cuda == _version("cuda", text) and within(release, build.releases):
                    return build.cudnn
    return None


def _version(key: str, text: str) -> str | None:
    """From `key = '1.2.3'`, or from a pair in a mapping, cut to the minor."""
    found = re.search(rf"\b{key}(?:_number)?['\"]?\s*[=:,]\s*['\"](\d+(?:\.\d+)*)", text)
    return minor(found[1]) if found else None
