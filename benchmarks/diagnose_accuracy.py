"""Counts how often the first cause that `diagnose` gives is the expected one.

Usage: python benchmarks/diagnose_accuracy.py FOLDER

FOLDER holds logs, and expected.csv with the columns `file` and `cause`. `none` means no findings,
and `a|b` that either is right.
"""

import contextlib
import csv
import io
import json
import sys
from pathlib import Path

from stackbuild.cli import main as stackbuild


def causes(log):
    with contextlib.redirect_stdout(io.StringIO()) as output:
        stackbuild(["diagnose", str(log), "--json"])
    return [finding["cause"] for finding in json.loads(output.getvalue())["findings"]] or ["none"]


def main(folder):
    with Path(folder, "expected.csv").open(encoding="utf-8-sig", newline="") as table:
        rows = list(csv.DictReader(table))
    first = anywhere = 0
    for row in rows:
        found = causes(Path(folder, row["file"]))
        right = row["cause"].split("|")
        first += found[0] in right
        anywhere += any(cause in right for cause in found)
        if found[0] not in right:
            print(f"{row['file']}: expected {row['cause']}, found {', '.join(found)}")
    print(f"First: {first} of {len(rows)} ({first / len(rows):.1%}). In any place: {anywhere}.")


if __name__ == "__main__":
    main(*sys.argv[1:])
