"""Commands as root over the real Debian base, with Python's tarfile reading their layers."""

import tarfile

import pytest

from stackbuild.base.errors import StackbuildError
from stackbuild.base.progress import Reporter
from stackbuild.build.as_root import Commands, RootSandbox
from stackbuild.net.downloads import Downloads
from stackbuild.net.mirrors import load_mirrors
from stackbuild.rootfs.unpack import unpack_root
from support.running import runtime_or_skip

pytestmark = pytest.mark.real


@pytest.fixture
def run(real_stack):
    runtime_or_skip("sandbox", real_stack)
    store, base = real_stack.store, real_stack.image.layers[:1]
    downloads = Downloads(real_stack.settings, load_mirrors(), Reporter())
    sandbox = RootSandbox(real_stack.lock, store, downloads, Reporter())

    def run(*scripts):
        commands = Commands("test", [("the step", script) for script in scripts], "Mend it.")
        return sandbox.layer(commands, base, base).layer

    with store.in_use():
        yield run


def entries(stack, layer):
    with tarfile.open(stack.store.blob_path(layer.digest)) as tar:
        return {member.name: (member.mode, member.uid, member.gid) for member in tar}


def test_the_layer_holds_the_changes_with_their_owners_and_deletions(run, real_stack):
    layer = run(
        "test $(id -u) = 0; mkdir /srv/app; echo 1 > /srv/app/a; touch /tmp/t /root/r",
        "chown 7:8 /srv/app/a; chmod 4750 /srv/app/a; chown 5 /etc/issue; mkfifo /srv/pipe",
        "rm /usr/bin/wget; rm -r /usr/share/base-passwd /etc/skel; echo 2 > /etc/skel",
    )
    folder, file = (0o755, 0, 0), (0o644, 0, 0)
    assert entries(real_stack, layer) == {
        **dict.fromkeys(("etc", "srv", "srv/app", "usr", "usr/bin", "usr/share"), folder),
        **dict.fromkeys(("usr/bin/.wh.wget", "usr/share/.wh.base-passwd"), file),
        **dict.fromkeys(("etc/skel", "root/r", "tmp/t"), file),
        "etc/issue": (0o644, 5, 0),
        "root": (0o700, 0, 0),
        "srv/app/a": (0o4750, 7, 8),
        "tmp": (0o1777, 0, 0),
    }
    root = unpack_root(real_stack.store, [real_stack.image.layers[0], layer])
    assert (root / "etc/skel").read_text() == "2\n"
    assert not (root / "usr/bin/wget").exists()


def test_writing_into_a_file_leaves_the_stores_copy_alone(run, real_stack):
    run("echo changed >> /etc/debian_version")
    root = unpack_root(real_stack.store, real_stack.image.layers[:1])
    assert "changed" not in (root / "etc/debian_version").read_text()


def test_commands_run_once_and_see_nothing_of_the_host(run, real_stack, tmp_path, monkeypatch):
    monkeypatch.setenv("MY_TOKEN", "secret")
    script = f'test ! -e {tmp_path}; test -z "$MY_TOKEN"; test $(grep -c : /proc/net/dev) = 1'
    script += "; head -c 8 /dev/urandom > /srv/random"
    assert run(script) == run(script)


def test_a_machines_own_secrets_stay_out(run, real_stack):
    layer = run("mkdir /etc/ssh; touch /etc/ssh/ssh_host_rsa_key /etc/machine-id")
    assert list(entries(real_stack, layer)) == ["etc", "etc/ssh"]


def test_a_failure_shows_the_output_and_keeps_the_log(run, real_stack):
    with pytest.raises(
        StackbuildError, match="the step failed with exit code 3:\n  no luck"
    ) as raised:
        run("echo no luck; exit 3", "true")
    assert str(real_stack.settings.cache / "build-logs") in raised.value.hint
