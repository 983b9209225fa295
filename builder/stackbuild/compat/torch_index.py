"""The address of PyTorch's own wheel index."""

from urllib.parse import urlsplit

from stackbuild.base.settings import Setting, read_setting

PUBLIC_INDEX = "https://download.pytorch.org/whl"


def torch_index() -> Setting:
    """Returns the `torch-index` setting, or the public address where that is not set."""
    return read_setting("torch-index") or Setting(PUBLIC_INDEX)


def is_pytorch_index(url: str) -> bool:
    """Tells whether `url` is the public index, the `torch-index` setting, or below either."""
    try:
        return any(_place(url).startswith(_place(x)) for x in (PUBLIC_INDEX, torch_index().value))
    except ValueError:
        return False


def _place(url: str) -> str:
    """Returns the host and path of `url` without its login, ending in one slash."""
    parts = urlsplit(url)
    return f"{parts.netloc.rpartition('@')[2].lower()}{parts.path.rstrip('/')}/"
