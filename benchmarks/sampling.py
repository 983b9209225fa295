"""Breaks down a command's CPU time by library, with perf."""

import re
import subprocess
from collections import Counter

KINDS = {
    "decoding bzip2": r"bz2",
    "decoding zstd and xz": r"zstandard|lzma",
    "ISA-L: compressing layers, inflating wheels, checksums": r"isal",
    "the kernel: writing files, the network, switching threads": r"kernel",
    "SHA-256 and TLS": r"libcrypto|libssl",
    "the stack's Python, compiling bytecode": r"/opt/stack/|/unpacked/",
    "libc: copying and allocating, for all of these": r"/libc\.so",
    "our Python, and the rest": r"",
}


def under_perf(command, samples):
    return ["perf", "record", "--quiet", "--freq=199", f"--output={samples}", "--", *command]


def shares(samples):
    """Returns the fraction of the samples that falls to each of KINDS."""
    report = ["perf", "script", f"--input={samples}", "--fields=ip,dso"]
    lines = subprocess.check_output(report, text=True).splitlines()
    counts = Counter(next(k for k, found in KINDS.items() if re.search(found, x)) for x in lines)
    return {kind: counts[kind] / len(lines) for kind in KINDS}
