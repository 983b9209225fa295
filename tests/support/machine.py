"""A machine with a store of its own, which runs commands in the test's process."""

import hashlib
import json

from stackbuild.base.settings import Settings
from stackbuild.cli import main
from stackbuild.store.store import Store

BIG = "".join(hashlib.sha256(b"%d" % n).hexdigest() for n in range(200))
BASE = "framework: tensorflow==2.8.4\npython: 3.8\ncuda: none\n"


class Machine:
    def __init__(self, folder, capsys, monkeypatch):
        self.folder, self._capsys, self._monkeypatch = folder, capsys, monkeypatch
        self.settings = Settings(folder / "home", folder / "home/cache")
        self.store = Store(self.settings)

    def __call__(self, *args, code=0, cwd="."):
        self._monkeypatch.chdir(self.folder / cwd)
        self._monkeypatch.setenv("STACKBUILD_HOME", str(self.store.home))
        returned = main([*map(str, args), "--json"])
        printed, self.said = self._capsys.readouterr()
        assert returned == code, printed
        return json.loads(printed)

    def write(self, files):
        for name, content in files.items():
            (path := self.folder / name).parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content.encode())

    def error(self, *args, code=1, **options):
        return self(*args, code=code, **options)["error"]

    def build(self, name, recipe=None, *args):
        if recipe:
            (self.folder / f"{name}.yaml").write_bytes(recipe.encode())
        built = self("build", f"{name}.yaml" if recipe else name, "--no-test", *args)
        return self.store.get(built["name"])

    def receive(self, sender, name):
        sender("export", name, "--format", "oci", "-o", self.folder / "sent.tar")
        self("import", "sent.tar")
