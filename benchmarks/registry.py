"""Compares push and pull with skopeo and crane, on a loopback registry with TLS and a login.

Usage: python benchmarks/registry.py [STACK [SIBLING]]

Both stacks are built first if need be. Each round gives each tool an empty registry and an empty
folder. The sibling is then pushed to its own repository and pulled, to count the bytes sent.

Peak memory is never less than this script's own, about 25 MB.
"""

import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from stackbuild.base.settings import load_settings
from stackbuild.store.store import Store
from support.registry import running_registry

ROUNDS = int(os.environ.get("ROUNDS", 3))
STACKBUILD = str(Path(sys.executable).with_name("stackbuild"))


def measure(command, env):
    """Returns a command's wall seconds, CPU seconds and peak MB, and its output."""
    os.sync()  # So that no tool pays for another's writes.
    with tempfile.TemporaryFile() as output, tempfile.TemporaryFile() as errors:
        started = time.perf_counter()
        process = subprocess.Popen(command, env=os.environ | env, stdout=output, stderr=errors)
        _, status, usage = os.wait4(process.pid, 0)
        wall = time.perf_counter() - started
        output.seek(0)
        errors.seek(0)
        if status:
            sys.exit(f"{command} failed:\n{errors.read().decode()}")
        return (wall, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024), output.read()


def commands(tool, stack, layout, registry, folder):
    ref = f"{registry.host}/lab/{stack}"
    if tool == "stackbuild":
        into = ["env", f"STACKBUILD_HOME={folder}"]
        return {"push": [STACKBUILD, "push", stack, ref], "pull": [*into, STACKBUILD, "pull", ref]}
    if tool == "crane":
        return {
            "push": ["crane", "push", layout, ref],
            "pull": ["crane", "pull", "--format=oci", ref, folder],
        }
    copy = ["skopeo", "copy", "--authfile", registry.folder / "docker/config.json"]
    return {
        "push": [*copy, f"oci:{layout}:{stack}", f"docker://{ref}"],
        "pull": [*copy, f"docker://{ref}", f"oci:{folder}:{stack}"],
    }


def single_image_layout(store, stack, folder):
    """Returns an OCI layout with only this stack, because crane pushes a whole layout."""
    index = json.loads((store.layout / "index.json").read_bytes())
    index["manifests"] = [m for m in index["manifests"] if stack in m["annotations"].values()]
    folder.mkdir()
    (folder / "index.json").write_text(json.dumps(index))
    for name in ("blobs", "oci-layout"):
        (folder / name).symlink_to(store.layout / name)
    return folder


def transfer_sibling(sibling, registry, folder):
    ref = f"{registry.host}/lab/{sibling}"
    steps = (["push", sibling, ref], {}), (["pull", ref], {"STACKBUILD_HOME": str(folder)})
    for arguments, env in steps:
        done = json.loads(measure([STACKBUILD, *arguments, "--json"], registry.env | env)[1])
        yield f"{arguments[0]} {sibling}: {done['moved'] / 1e6:.0f} of {done['size'] / 1e6:.0f} MB"


def main(stack="tf-2.7-cu112", sibling="tf-2.8-cu112"):
    store = Store(load_settings())
    for name in {stack, sibling} - set(store.names()):
        subprocess.run([STACKBUILD, "build", name, "--no-test"], check=True)
    figures, moved = defaultdict(list), []
    with tempfile.TemporaryDirectory() as temporary:
        layout = single_image_layout(store, stack, Path(temporary, "layout"))
        work = Path(temporary, "work")
        for tool in ["stackbuild", *filter(shutil.which, ("skopeo", "crane"))] * ROUNDS:
            with running_registry(work / "registry") as registry:
                for step, command in commands(tool, stack, layout, registry, work / "to").items():
                    figures[step, tool].append(measure(command, registry.env)[0])
                    print(tool, step, figures[step, tool][-1], file=sys.stderr)
                if tool == "stackbuild" and not moved:
                    moved += transfer_sibling(sibling, registry, work / "to")
                    own = set(store.get(sibling).layers) - set(store.get(stack).layers)
                    moved.append(
                        f"layers that {stack} lacks: {sum(x.size for x in own) / 1e6:.0f} MB"
                    )
                    print(*moved, sep="\n", file=sys.stderr)
            shutil.rmtree(work)
    print(f"{stack}, {store.get(stack).size / 1e6:.0f} MB, medians of {ROUNDS}\n")
    print("| | wall s | CPU s | peak MB |\n|---|--:|--:|--:|")
    for (step, tool), rounds in sorted(figures.items()):
        wall, cpu, peak = map(statistics.median, zip(*rounds, strict=True))
        print(f"| {step}, {tool} | {wall:.1f} | {cpu:.1f} | {peak:.0f} |")
    print("", *moved, sep="\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
