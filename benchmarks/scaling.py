"""Measures a build with the usual number of packages and files, and with ten times as many.

The packages are tiny and already in the cache, so this measures the cost of each entry.
They are added to a real Debian base and Python, which are built beforehand.
"""

import sys
import tempfile
from dataclasses import replace
from pathlib import Path

from measure import header, measure, megabytes, row

from stackbuild.model.lock_json import read_lock, write_lock
from stackbuild.recipe.read import find_recipe

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from support.packages import conda, deb, wheel

MODEL = "tf-2.8-cpu"
DEBS, CONDAS, WHEELS, FILES_IN_EACH = 90, 30, 40, 125


def tiny_packages(scale):
    def files(folder, ending):
        return {
            f"{folder}/part{n // 10}/file{n}{ending}": f"name = '{folder} {n}'\n"
            for n in range(FILES_IN_EACH)
        }

    def names(kind, count):
        return (f"{kind}{scale}x{number}" for number in range(scale * count))

    return (
        [deb(name, files=files(f"usr/share/{name}", "")) for name in names("deb", DEBS)],
        [conda(name, files=files(f"include/{name}", ".h")) for name in names("conda", CONDAS)],
        [wheel(name, files=files(name, ".py")) for name in names("wheel", WHEELS)],
    )


def write_stack(scale, home):
    groups = tiny_packages(scale)
    for package in (package for group in groups for package in group):
        (home / "cache/downloads" / package.sha256).write_bytes(package.content)
    debs, condas, wheels = (tuple(package.locked() for package in group) for group in groups)

    path = home / f"times-{scale}.yaml"
    path.write_text(f"name: {path.stem}\nextends: {MODEL}\n")
    recipe, model = find_recipe(str(path)), read_lock(find_recipe(MODEL).lock_path)
    python = next(file for file in model.conda if file.name == "python")
    lock = replace(model, name=recipe.name, recipe_fingerprint=recipe.fingerprint())
    write_lock(recipe.lock_path, replace(lock, debian=debs, conda=(python, *condas), wheels=wheels))
    return path


def runs_at(scale, home):
    def stackbuild(*arguments):
        return measure([sys.executable, "-m", "stackbuild", *arguments], {"STACKBUILD_HOME": home})

    recipe = write_stack(scale, home)
    return {
        "build": stackbuild("build", recipe, "--no-test"),
        "first run": stackbuild("run", recipe, "--", "true"),
        "nothing changed": stackbuild("build", recipe, "--no-test"),
    }


def main():
    header("packages", "files", "work", "seconds", "CPU seconds", "peak MB")
    with tempfile.TemporaryDirectory(prefix="stackbuild-benchmark-") as folder:
        home = Path(folder)
        (home / "cache/downloads").mkdir(parents=True)
        runs_at(0, home)
        for scale in (1, 10):
            count = scale * (DEBS + CONDAS + WHEELS)
            for work, run in runs_at(scale, home).items():
                figures = f"{run.seconds:.1f}", f"{run.cpu_seconds:.1f}", megabytes(run.peak)
                row(f"{count:,}", f"{count * FILES_IN_EACH:,}", work, *figures)


if __name__ == "__main__":
    main()
