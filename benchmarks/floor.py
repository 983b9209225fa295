"""Times the work that no installer can avoid: downloading and decompressing a lock's files."""

import bz2
import io
import lzma
import os
import time
import zipfile
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import islice

import zstandard
from debian.arfile import ArFile

from stackbuild.archives.bzip2 import block_streams

CORES = len(os.sched_getaffinity(0))
CONNECTIONS = 6
SAMPLE = 8
"""One bzip2 block in this many is decoded, and counted this many times."""


def download_seconds(files, downloads):
    started = time.monotonic()
    with ThreadPoolExecutor(CONNECTIONS) as pool:
        list(pool.map(downloads.get, sorted(files, key=lambda file: -file.size)))
    return time.monotonic() - started


def decoding_seconds(files, downloads):
    """Returns the standard decoders' CPU time divided by the cores. The output is discarded."""
    jobs = [job for file in files for job in _jobs(file, downloads.get(file))]
    with ThreadPoolExecutor(CORES) as pool:
        return sum(pool.map(lambda job: _weighted_seconds(*job), jobs)) / CORES


def _jobs(file, path):
    if file.filename.endswith(".tar.bz2"):
        step = SAMPLE if file.size > 50e6 else 1
        with path.open("rb") as packed:
            blocks = islice(block_streams(packed), 0, None, step)
            return [(partial(bz2.decompress, block), step) for block in blocks]
    return [(partial(_deb if file.filename.endswith(".deb") else _zip, path), 1)]


def _weighted_seconds(decode, weight):
    started = time.thread_time()
    decode()
    return weight * (time.thread_time() - started)


def _zip(path):
    with zipfile.ZipFile(path) as archive:
        for name in archive.namelist():
            with archive.open(name) as member:
                _drain(zstandard.open(member) if name.endswith(".tar.zst") else member)


def _deb(path):
    with path.open("rb") as file:
        for member in ArFile(fileobj=file):
            if member.name.endswith(".xz"):
                _drain(lzma.open(io.BytesIO(member.read())))  # noqa: SIM115


def _drain(stream):
    while stream.read(1 << 20):
        pass
