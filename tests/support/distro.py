"""Images from lists of entries, and a .wsl file unpacked and entered as WSL would."""

import io
import os
import shlex
import subprocess
import tarfile
from dataclasses import dataclass, replace
from pathlib import Path

from stackbuild.base.progress import Reporter
from stackbuild.model import places
from stackbuild.model.lock_json import lock_from_json, lock_to_json
from stackbuild.recipe.read import find_recipe
from stackbuild.targets.wsl.filesystem.distro import distro_chunks
from support.packages import HardLink, Symlink
from support.tools import needs

needs_distro = needs("bsdtar", "bwrap", "unshare")
IS_ROOT = hasattr(os, "geteuid") and os.geteuid() == 0
WSL_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin:/usr/lib/wsl/lib"


def tar_of(entries, **attributes):
    """By name: bytes, a Symlink, a HardLink, or a folder's mode. It ends as Docker's tars do."""
    blocks = []
    for name, entry in entries.items():
        info, content = tarfile.TarInfo(name), b""
        if isinstance(entry, int):
            info.type, info.mode = tarfile.DIRTYPE, entry
        elif isinstance(entry, Symlink | HardLink):
            info.type = tarfile.SYMTYPE if isinstance(entry, Symlink) else tarfile.LNKTYPE
            info.linkname = entry.target
        else:
            info.size, content = len(entry), entry
        for attribute, value in attributes.items():
            setattr(info, attribute, value)
        blocks += [info.tobuf(), content, bytes(-len(content) % tarfile.BLOCKSIZE)]
    return b"".join([*blocks, bytes(2 * tarfile.BLOCKSIZE)])


def stack_of(store, *layers, **lock_fields):
    """Each layer is a stored one, or entries for `tar_of`. A last one is added, with a lock."""

    def stored(layer):
        is_new = isinstance(layer, dict)
        return store.add_layer(lambda sink: sink.write(tar_of(layer))) if is_new else layer

    shipped = find_recipe("tf-2.8-cpu").lock_path
    lock = lock_from_json(shipped.read_text(encoding="utf-8"), str(shipped))
    lock = replace(lock, **{"name": "tiny", **lock_fields})
    top = {places.LOCK[1:]: lock_to_json(lock).encode()}
    env = [f"{name}={value}" for name, value in lock.env.items()]
    config = {"architecture": "amd64", "os": "linux", "config": {"Env": env}}
    return store.save(lock.name, config, [*map(stored, (*layers, top))])


def without_framework(image):
    """A real Debian, Python and numpy, at a quarter of the size."""
    steps = zip(image.layers, image.config["history"], strict=True)
    labels = {layer: step["created_by"] for layer, step in steps}
    layers = tuple(x for x, label in labels.items() if "(wheel)" not in label or "numpy" in label)
    return replace(image, name="small", layers=layers)


def exported(store, image):
    return b"".join(distro_chunks(store, image, Reporter()))


def members_of(content):
    """By absolute path, each header and its bytes."""
    with tarfile.open(fileobj=io.BytesIO(content), mode="r|gz") as tar:
        return {f"/{m.name}": (m, tar.extractfile(m).read() if m.isfile() else None) for m in tar}


@dataclass(frozen=True)
class Distro:
    root: Path

    @classmethod
    def install(cls, root, chunks):
        root.mkdir(exist_ok=True)
        command = ["bsdtar", "-C", root, "-xp", "--xattrs", "--numeric-owner", "-f", "-"]
        with subprocess.Popen(command, stdin=subprocess.PIPE) as bsdtar:
            bsdtar.stdin.writelines(chunks)
        assert bsdtar.returncode == 0
        return cls(root)

    def __truediv__(self, path):
        return self.root / path.lstrip("/")

    def run(self, *command, uid=1000, mounts=None, stdin=b""):
        """As `wsl -e` does. `mounts` maps paths inside to this machine's."""
        home = "/home/stack" if uid else "/root"
        inner = ["/usr/bin/env", "-i", f"HOME={home}", f"PATH={WSL_PATH}", *command]
        entering = _really if IS_ROOT else _in_appearance
        argv = [*entering(self.root, uid, mounts or {}), *inner]
        done = subprocess.run(argv, input=stdin, capture_output=True)
        done.stdout, done.stderr = done.stdout.decode(), done.stderr.decode()
        return done

    def output(self, script, **options):
        done = self.run("sh", "-ec", script, **options)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout


def _really(root, uid, mounts):
    """Not through bwrap, which would take sudo's powers away."""
    steps = [["mount", "-t", "tmpfs", "dev", root / "dev"]]
    devices = {f"/dev/{name}": f"/dev/{name}" for name in ("null", "zero", "urandom")}
    for inside, outside in (devices | {"/proc": "/proc"} | mounts).items():
        target = root / inside[1:]
        steps.append(["mkdir", "-p", target] if Path(outside).is_dir() else ["touch", target])
        steps.append(["mount", "--rbind", outside, target])
    script = "".join(f"{shlex.join(map(str, step))}\n" for step in steps) + 'exec "$@"'
    become = ["unshare", f"--root={root}", f"--setuid={uid}", f"--setgid={uid}", "--"]
    return ["unshare", "--mount", "sh", "-ec", script, "sh", *become]


def _in_appearance(root, uid, mounts):
    argv = ["bwrap", "--unshare-user", "--uid", str(uid), "--gid", str(uid), "--bind", root, "/"]
    argv += ["--dev", "/dev", "--bind", "/proc", "/proc", "--chdir", "/"]
    return argv + [word for pair in mounts.items() for word in ("--bind", *reversed(pair))]
