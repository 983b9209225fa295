import json
import subprocess
from dataclasses import replace

import pytest
from cyclonedx.schema import SchemaVersion
from cyclonedx.validation.json import JsonStrictValidator
from packageurl import PackageURL

from stackbuild.base.progress import Reporter
from stackbuild.base.settings import Settings
from stackbuild.build.assemble import Assembler
from stackbuild.build.layer_cache import write_layer
from stackbuild.build.reuse import layer_kinds
from stackbuild.cli import main
from stackbuild.model import places
from stackbuild.net.downloads import Downloads
from stackbuild.rootfs.unpack import unpack_root
from stackbuild.targets.sbom.cyclonedx import cyclonedx, licence_entries
from stackbuild.targets.sbom.metadata import read_metadata
from support.locks import lock_of
from support.packages import Symlink, conda, deb, wheel
from support.tools import needs

COPYRIGHT = """\
Format: https://example.org/copyright-format/1.0/

Files: *
License: GPL-2+

Files: compat/*
License: ISC

License: Unused
 A text that no file is under.
"""


def described(name, *lines):
    """A wheel whose metadata has these lines too."""
    with pytest.MonkeyPatch.context() as patch:
        text = "\n".join(["Metadata-Version: 2.4", f"Name: {name}", "Version: 1.0", *lines, ""])
        patch.setattr("support.packages._core_metadata", lambda *_: text)
        return wheel(name)


@pytest.fixture
def image(mirror, store, tmp_path, monkeypatch):
    mine = wheel("mine", "1.0+lab")
    mine.write(tmp_path)
    lock = lock_of(
        mirror,
        deb("zlib", "1:1.2+dfsg-1", {"usr/share/doc/zlib/copyright": COPYRIGHT}),
        deb("libz++", files={"usr/share/doc/libz++": Symlink("zlib")}, fields={"Source": "z (2)"}),
        conda("cudnn", "8.1.0", build="h90_0", extension=".tar.bz2"),
        described("modern", "License-Expression: MIT OR Apache-2.0"),
        described("wordy", "License: Copyright\n  and so on", "Classifier: License :: Freeware"),
        described("silent", "License: UNKNOWN"),
    )
    lock = replace(
        lock,
        conda=(replace(lock.conda[0], license="cuDNN Software License Agreement"),),
        wheels=(*lock.wheels, replace(mine.locked("local"), origin="wheel")),
    )
    monkeypatch.setenv("STACKBUILD_HOME", str(store.home))
    settings = Settings(store.home, tmp_path / "cache")
    downloads = Downloads(settings, mirror.mirrors, Reporter(), wheels_folder=tmp_path)
    return Assembler(store, downloads, Reporter()).image(lock)


@pytest.fixture
def sbom(image, capsys):
    def run(*args):
        assert main(["sbom", image.name, *map(str, args)]) == 0
        return capsys.readouterr().out

    return run


def check_format(document):
    text = json.dumps(document)
    assert JsonStrictValidator(SchemaVersion.V1_6).validate_str(text) is None
    assert "://" not in text
    for purl in purls(document):
        assert PackageURL.from_string(purl).to_string() == purl


def purls(document):
    return [component["purl"] for component in document["components"][1:]]


def test_each_package_has_its_purl_hash_and_licences(sbom, store, image):
    document = json.loads(sbom())
    check_format(document)
    zlib = [{"license": {"name": "GPL-2+"}}, {"license": {"id": "ISC"}}]
    assert {x["purl"]: x.get("licenses") for x in document["components"][1:]} == {
        "pkg:conda/cudnn@8.1.0?build=h90_0&channel=conda-forge&subdir=linux-64&type=tar.bz2": [
            {"license": {"name": "cuDNN Software License Agreement"}}
        ],
        "pkg:deb/debian/base-files@1.0?arch=amd64&distro=debian-12": None,
        "pkg:deb/debian/libz%2B%2B@1.0?arch=amd64&distro=debian-12&upstream=z": zlib,
        "pkg:deb/debian/zlib@1:1.2%2Bdfsg-1?arch=amd64&distro=debian-12": zlib,
        "pkg:generic/mine@1.0%2Blab": None,
        "pkg:pypi/modern@1.0?file_name=modern-1.0-py3-none-any.whl": [
            {"expression": "MIT OR Apache-2.0"}
        ],
        "pkg:pypi/silent@1.0?file_name=silent-1.0-py3-none-any.whl": None,
        "pkg:pypi/wordy@1.0?file_name=wordy-1.0-py3-none-any.whl": [
            {"license": {"name": "Freeware"}}
        ],
    }
    assert {x["name"]: x["hashes"][0]["content"] for x in document["components"][1:]} == {
        file.name: file.sha256 for file in store.lock_of(image).packages
    }


def test_every_way_of_asking_gives_one_document(sbom, image, tmp_path):
    written = json.loads(sbom("-o", tmp_path / "sbom.json", "--json"))
    assert (written["name"], written["digest"]) == (image.name, image.digest)
    assert (tmp_path / "sbom.json").read_text() == sbom()
    assert json.loads(sbom("--json"))["sbom"] == json.loads(sbom())


def test_layers_are_chosen_by_their_kind_and_not_by_the_history(store, image):
    expected = read_metadata(store, image, Reporter())
    misleading = [{"created_by": "stackbuild: all (conda)"}] * len(image.layers)
    image = replace(image, config=image.config | {"history": misleading})
    kinds = layer_kinds(store, image)
    (conda_layer,) = (x for x in image.layers if kinds.get(x.diff_id) == "conda")
    store.blob_path(conda_layer.digest).unlink()
    assert read_metadata(store, image, Reporter()) == expected


@pytest.mark.parametrize("listed", [None, b"{", b'{"format": 2}', b'{"format": 1, "layers": [1]}'])
def test_an_image_with_no_usable_layer_list_is_read_whole(store, image, listed):
    def fill(writer):
        writer.small_file(places.LAYER_LIST if listed else "/made-by-docker", listed or b"")

    other = replace(image, layers=(*image.layers, write_layer(store, fill).layer))
    assert layer_kinds(store, other) == {}
    assert read_metadata(store, other, Reporter()) == read_metadata(store, image, Reporter())


def test_what_docker_may_have_changed_is_not_vouched_for(store, image):
    lock = store.lock_of(image)
    lock = replace(lock, base=(replace(lock.base[0], version="0.9"),), run=("pip install x",))
    document = cyclonedx(image, lock, read_metadata(store, image, Reporter()))
    check_format(document)
    (base,) = (x for x in document["components"] if x["name"] == "base-files")
    assert (base["version"], base.get("hashes")) == ("1.0", None)
    assert document["compositions"][0]["aggregate"] == "incomplete"


@pytest.mark.parametrize(
    ("stated", "entries"),
    [
        (["bsd-3-clause"], [{"license": {"id": "BSD-3-Clause"}}]),
        (["LicenseRef-PIL"], [{"expression": "LicenseRef-PIL"}]),
        (
            ["MIT or Zlib", "ISC"],
            [{"license": {"name": "MIT or Zlib"}}, {"license": {"id": "ISC"}}],
        ),
        (["BSD"], [{"license": {"name": "BSD"}}]),
    ],
)
def test_only_valid_spdx_is_called_so(stated, entries):
    assert licence_entries(stated) == entries


@needs("syft")
def test_syft_reads_it(sbom, tmp_path, monkeypatch):
    monkeypatch.setenv("SYFT_CHECK_FOR_APP_UPDATE", "false")
    sbom("-o", tmp_path / "sbom.json")
    read = subprocess.check_output(["syft", "convert", tmp_path / "sbom.json", "-qo", "syft-json"])
    assert {x["purl"] for x in json.loads(read)["artifacts"]} == set(purls(json.loads(sbom())))


@pytest.mark.real
def test_a_real_stack_keeps_the_licence_texts_of_every_source(real_stack):
    root, lock = unpack_root(real_stack.store, real_stack.image.layers), real_stack.lock

    def texts(folder, pattern):
        found = (root / folder[1:]).glob(pattern)
        return [path for path in found if path.is_file() and path.stat().st_size]

    assert [x.name for x in lock.base if not texts("/usr/share/doc", f"{x.name}/copyright")] == []
    assert texts("/usr/share/common-licenses", "GPL-3")
    for name in ("python", "openssl", "readline", "ncurses"):
        assert texts(places.LICENSES, f"{name}/**/*")
    for name in (lock.distribution, "numpy", "h5py", "six"):
        folder = f"{name.replace('-', '_')}-*.dist-info"
        assert texts(places.site_packages(lock.python), f"{folder}/**/LICENSE*")
