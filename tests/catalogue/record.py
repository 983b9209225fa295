"""Build, test and audit catalogue entries, and record the results in `built.json`.

Usage: python tests/catalogue/record.py [NAME...]

Each image is removed afterwards, so point STACKBUILD_HOME at a folder for the purpose.
"""

import hashlib
import json
import subprocess
import sys
from pathlib import Path

from stackbuild.lock.file import read_lock
from stackbuild.recipe.read import find_recipe

RECORD = Path(__file__).with_name("built.json")


def packages_hash(name):
    """Changes when the entry's conda packages or wheels do, and a new record is due."""
    lock = read_lock(find_recipe(name).lock_path)
    hashes = " ".join(file.sha256 for file in (*lock.conda, *lock.wheels))
    return hashlib.sha256(hashes.encode()).hexdigest()[:16]


def result(name, checks, audit):
    runs = {}
    for generation in audit["generations"]:
        runs.setdefault(generation["runs"], []).append(generation["capability"])
    return {
        "packages": packages_hash(name),
        "failed": [check["name"] for check in checks if check["status"] == "failed"],
        "missing": audit["missing"],
        "runs": {verdict: " ".join(capabilities) for verdict, capabilities in runs.items()},
    }


def save(results):
    lines = [f'  "{name}": {json.dumps(results[name])}' for name in sorted(results)]
    RECORD.write_text("{\n" + ",\n".join(lines) + "\n}\n", encoding="utf-8")


def stackbuild(*arguments):
    command = [sys.executable, "-m", "stackbuild", *arguments, "--json"]
    document = json.loads(subprocess.run(command, stdout=subprocess.PIPE).stdout)
    if "error" in document:
        sys.exit(document["error"]["message"])
    return document


def main(*names):
    for name in names or [entry["name"] for entry in stackbuild("list") if entry["locked"]]:
        found = result(name, stackbuild("build", name)["checks"], stackbuild("audit", name))
        stackbuild("rm", name)
        save(json.loads(RECORD.read_bytes()) | {name: found})


if __name__ == "__main__":
    main(*sys.argv[1:])
