import tarfile

from stackbuild.base.progress import Reporter
from stackbuild.base.settings import Settings
from stackbuild.build.assemble import Assembler
from stackbuild.net.downloads import Downloads
from stackbuild.store.store import Store


class Site(Reporter):
    """A store that assembles from the loopback mirror, and reads its images back with tarfile."""

    def __init__(self, home, mirror):
        self.settings = Settings(home, home / "cache")
        self.store = Store(self.settings)
        self.mirror = mirror
        self.warnings = []

    def warn(self, message):
        self.warnings.append(message)

    def assemble(self, lock, **options):
        downloads = Downloads(self.settings, self.mirror.mirrors, self)
        return Assembler(self.store, downloads, self, **options).image(lock)

    def members(self, image):
        """By absolute path, each topmost header and its content."""
        found = {}
        for layer in image.layers:
            with tarfile.open(self.store.blob_path(layer.digest)) as tar:
                assert len(tar.getnames()) == len(set(tar.getnames()))
                for member in tar:
                    content = tar.extractfile(member).read() if member.isfile() else None
                    found[f"/{member.name}"] = member, content
        return found

    def files(self, image):
        """By absolute path, each file's bytes and each link's target."""
        return {
            path: member.linkname if member.issym() else content
            for path, (member, content) in self.members(image).items()
            if not member.isdir()
        }
