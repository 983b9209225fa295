import hashlib
import subprocess

from stackbuild.rootfs.unpack import unpack_root
from support.locks import lock_of
from support.packages import Executable, Symlink, deb
from support.tools import needs


def test_paths_go_through_the_merged_usr_links(site, mirror):
    shell = deb("dash", files={"bin/dash": Executable("sh"), "bin/sh": Symlink("dash")})
    extra = deb("libgl1", files={"lib/x86_64-linux-gnu/libGL.so.1": "gl"})
    found = site.files(site.assemble(lock_of(mirror, extra, base=[shell])))

    assert (found["/bin"], found["/lib"]) == ("usr/bin", "usr/lib")
    assert found["/usr/bin/dash"] == b"sh"
    assert found["/usr/lib/x86_64-linux-gnu/libGL.so.1"] == b"gl"


def test_the_base_gets_what_maintainer_scripts_would_make(site, mirror):
    files = {
        "usr/share/base-passwd/passwd.master": "root:*:0:0::/root:/bin/bash\n",
        "usr/share/ca-certificates/mozilla/b.crt": "B",
        "usr/share/ca-certificates/mozilla/a.crt": "A\n",
        "usr/share/doc/apt/examples/sources.list": "# x\ndeb http://example.org/d s main contrib\n",
        "usr/share/doc/apt/copyright": "GPL",
        "usr/share/man/man1/apt.1": "manual",
    }
    found = site.files(site.assemble(lock_of(mirror, base=[deb("apt", files=files)])))

    assert found["/etc/passwd"].startswith(b"root:")
    assert found["/etc/ssl/certs/ca-certificates.crt"] == b"A\nB\n"
    assert found["/etc/apt/sources.list"] == b"deb http://example.org/d s main\n"
    assert found["/usr/share/doc/apt/copyright"] == b"GPL"
    assert b"manual" not in found.values()


def test_the_alternative_of_highest_priority_is_linked(site, mirror):
    def awk(name, priority):
        install = f"--install /usr/bin/awk awk /usr/bin/{name} {priority}"
        script = (
            f"#!/bin/sh\n update-alternatives {install} \\\n --slave /bin/nawk nawk /bin/{name}"
        )
        return deb(name, scripts={"postinst": script})

    found = site.files(site.assemble(lock_of(mirror, awk("gawk", 10), base=[awk("mawk", 5)])))
    assert found["/usr/bin/awk"] == "/etc/alternatives/awk"
    assert found["/usr/bin/nawk"] == "/etc/alternatives/nawk"
    assert found["/etc/alternatives/awk"] == "/usr/bin/gawk"


@needs("dpkg-query")
def test_dpkg_reads_the_database_of_both_layers(site, mirror):
    base = deb("apt", "2.6", {"etc/apt.conf": "x"}, scripts={"conffiles": "/etc/apt.conf\n"})
    extra = deb("libgl1", "1.6", {"usr/lib/libGL.so": ""}, fields={"Multi-Arch": "same"})
    root = unpack_root(site.store, site.assemble(lock_of(mirror, extra, base=[base])).layers)

    def query(*args):
        command = ["dpkg-query", f"--admindir={root}/var/lib/dpkg", *args]
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout

    listed = query("-W", "-f", "${Package} ${Version} ${db:Status-Status}${Conffiles}\n")
    conffile = f"/etc/apt.conf {hashlib.md5(b'x').hexdigest()}"
    assert listed.splitlines() == [f"apt 2.6 unpacked {conffile}", "libgl1 1.6 unpacked"]
    assert query("-S", "/usr/lib/libGL.so") == "libgl1:amd64: /usr/lib/libGL.so\n"
