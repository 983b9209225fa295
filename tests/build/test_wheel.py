import csv
import posixpath
from dataclasses import replace

import pytest
from installer.records import RecordEntry

from stackbuild.base.errors import StackbuildError
from support.locks import lock_of
from support.packages import wheel

SITE = "/opt/stack/lib/python3.8/site-packages"


def test_every_part_of_a_wheel_is_placed_and_recorded(site, mirror):
    files = {
        "tool/__init__.py": "",
        "tool/__pycache__/stale.pyc": "stale",
        "tool-1.0.data/scripts/old": "#!python\nprint()\n",
        "tool-1.0.data/data/share/tool.txt": "data",
        "tool-1.0.data/headers/tool.h": "header",
    }
    package = wheel("tool", files=files, entry_points=["tool = tool:main"])
    image = site.assemble(lock_of(mirror, package))

    found = site.files(image)
    assert found["/opt/stack/bin/old"] == b"#!/opt/stack/bin/python3.8\nprint()\n"
    assert site.members(image)["/opt/stack/bin/tool"][0].mode == 0o755
    assert found["/opt/stack/share/tool.txt"] == b"data"
    assert found["/opt/stack/include/python3.8/tool/tool.h"] == b"header"
    assert b"stale" not in found.values()
    rows = list(csv.reader(found[f"{SITE}/tool-1.0.dist-info/RECORD"].decode().splitlines()))
    assert "../../../bin/tool" in [row[0] for row in rows]
    for row in rows:
        installed = found[posixpath.normpath(f"{SITE}/{row[0]}")]
        assert RecordEntry.from_elements(*row).validate(installed), row


def test_an_entry_outside_site_packages_is_refused(site, mirror):
    with pytest.raises(StackbuildError, match="points outside"):
        site.assemble(lock_of(mirror, wheel("stray", files={"../../../../../etc/passwd": "x"})))


def test_a_file_that_is_no_wheel_is_named(site, mirror):
    with pytest.raises(StackbuildError, match=r"page-1\.0-py3-none-any\.whl cannot be installed"):
        site.assemble(lock_of(mirror, replace(wheel("page"), content=b"<html>")))


def test_damaged_compressed_data_is_blamed_on_its_wheel(site, mirror):
    package = wheel("tool", files={"tool.py": "print()\n" * 100})
    start = package.content.index(b"tool.py") + len("tool.py")
    reserved_block_type = b"\x07"
    content = package.content[:start] + reserved_block_type + package.content[start + 1 :]
    with pytest.raises(StackbuildError, match=f"{package.filename} cannot be installed"):
        site.assemble(lock_of(mirror, replace(package, content=content)))
