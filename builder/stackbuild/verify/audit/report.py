"""Audit a built stack, or files that came from elsewhere."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from stackbuild.compat.gpus import Generation, generations
from stackbuild.compat.versions import numbers
from stackbuild.image import places
from stackbuild.image.model import Image
from stackbuild.image.store import Store
from stackbuild.progress import Reporter
from stackbuild.verify.audit.builds import tensorflow_requests, torch_cudnn
from stackbuild.verify.audit.loader import (
    Absent,
    Request,
    Surroundings,
    absent_libraries,
    expanded,
)
from stackbuild.verify.audit.rules import is_listed, optional_for
from stackbuild.verify.audit.tree import Tree, file_tree, folder_tree, image_tree, wheel_tree
from stackbuild.verify.audit.verdict import (
    GpuLibrary,
    Part,
    Verdict,
    cudnn_major,
    deciding_parts,
    everything,
    judge,
    part_of,
)
from stackbuild.verify.probes.cuda import with_cudnn_parts

_LOADER_FOLDERS = ("/lib/x86_64-linux-gnu", places.SYSTEM_LIBRARIES, "/lib", "/usr/lib")


@dataclass(frozen=True)
class Audit:
    examined: int
    """How many binaries were read."""
    missing: Sequence[Absent]
    optional: Sequence[Absent]
    unreadable: Mapping[str, str]
    """Each damaged binary, and what is wrong with it."""
    libraries: Sequence[GpuLibrary]
    parts: Sequence[Part]
    cudnn: str | None
    cpu_only: bool

    def verdict(self, capability: str | None) -> Verdict:
        if capability is None:
            return Verdict("unknown")
        if self.cpu_only:
            return Verdict("no", "a CPU build")
        return judge(self.parts, self.cudnn, capability)

    def generations(self) -> list[tuple[Generation, Verdict]]:
        return [(each, self.verdict(each.capability)) for each in generations()]


def audit_image(store: Store, image: Image, reporter: Reporter) -> Audit:
    lock = store.lock_of(image)
    tree = image_tree(store, image, reporter)
    python = tree.open(places.interpreter(lock.python))
    configured = (line.strip() for text in tree.texts().values() for line in text.splitlines())
    folders = (*image.env.get("LD_LIBRARY_PATH", "").split(":"), *configured, *_LOADER_FOLDERS)
    around = Surroundings(
        inherited=expanded(python[1].rpath, python[0]) if python and not python[1].runpath else (),
        folders=tuple(folder for folder in folders if folder.startswith("/")),
        packages=f"{places.site_packages(lock.python)}/",
        has_system=True,
    )
    requests = [Request((name,), lock.framework) for name in with_cudnn_parts([*lock.libraries])]
    # Debian's own libraries are apt's concern, unless one of these links them.
    paths = [path for path in tree.binaries() if path.startswith(f"{places.PREFIX}/")]
    absent = absent_libraries(tree, paths, requests, around)
    return _audit(tree, absent, lock.cudnn, cpu_only=lock.cuda is None)


def audit_path(path: Path, reporter: Reporter) -> Audit:
    """A wheel, a folder or one library."""
    if path.is_dir():
        tree = folder_tree(path)
    else:
        tree = wheel_tree(path, reporter) if path.suffix.lower() == ".whl" else file_tree(path)
    requests = [*tensorflow_requests(tree), *_mentioned(tree)]
    around = Surroundings(inherited=_conda_folder(path), packages=tree.top)
    absent = absent_libraries(tree, list(tree.binaries()), requests, around)
    binaries = tree.binaries()
    names = [*binaries, *(library.name for library in absent if not library.optional_for)]
    uses_cuda = any(is_listed(name, "opened") for name in names) or any(
        binary.fatbins or binary.damage for binary in binaries.values()
    )
    cudnn = cudnn_major(names) or torch_cudnn(tree)
    return _audit(tree, absent, cudnn, cpu_only=bool(binaries) and not uses_cuda)


def _audit(tree: Tree, absent: Sequence[Absent], cudnn: str | None, *, cpu_only: bool) -> Audit:
    binaries = tree.binaries()
    code = {path: binary.fatbins for path, binary in binaries.items() if binary.fatbins}
    return Audit(
        examined=len(binaries),
        missing=[library for library in absent if not library.optional_for],
        optional=[library for library in absent if library.optional_for],
        unreadable={tree.shown(path): b.damage for path, b in binaries.items() if b.damage},
        libraries=[GpuLibrary(tree.shown(p), everything(c), part_of(p)) for p, c in code.items()],
        parts=deciding_parts(code),
        cudnn=cudnn,
        cpu_only=cpu_only,
    )


def _mentioned(tree: Tree) -> Iterator[Request]:
    """A binary that names several versions of a library tries each in turn."""
    for path, binary in tree.binaries().items():
        versions = defaultdict(list)
        for soname in sorted(binary.mentions, key=numbers, reverse=True):
            if is_listed(soname, "opened") or optional_for(soname, "libraries"):
                versions[soname.partition(".so")[0]].append(soname)
        for sonames in versions.values():
            if binary.soname not in sonames:
                yield Request(tuple(sonames), path)


def _conda_folder(path: Path) -> tuple[str, ...]:
    """Conda's Python has its environment's `lib` as its RPATH."""
    path = path.resolve()
    prefix = next((f for f in (path, *path.parents) if (f / "conda-meta").is_dir()), None)
    return (f"{prefix.as_posix()}/lib",) if prefix else ()
