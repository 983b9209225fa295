import hashlib
from pathlib import Path

from stackbuild.build import stack_files


def test_the_scripts_that_go_into_every_image_are_not_changed_by_accident():
    """Any edit, even a linter's, changes every digest. Update this hash only if that is meant."""
    folder = Path(stack_files.__file__).with_name("inside")
    names = ("activate.sh", "activate_python.py", "entrypoint.sh", "variables.sh")
    text = "".join((folder / name).read_text("utf-8") for name in names)
    assert hashlib.sha256(text.encode()).hexdigest().startswith("4e42936ff28316d2")
