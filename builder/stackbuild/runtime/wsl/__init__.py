"""The WSL runtime: commands run in the distro that `stackbuild wsl install` made of a stack."""

from stackbuild.runtime.wsl.commands import InWsl
from stackbuild.runtime.wsl.opening import not_installed, open_distro, open_wsl, update_hint

__all__ = ["InWsl", "not_installed", "open_distro", "open_wsl", "update_hint"]
