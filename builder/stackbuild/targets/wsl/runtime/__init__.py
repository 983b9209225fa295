"""The WSL runtime: commands run in the distro that `stackbuild wsl install` made of a stack."""

from stackbuild.targets.wsl.runtime.commands import InWsl
from stackbuild.targets.wsl.runtime.opening import not_installed, open_distro, open_wsl, update_hint

__all__ = ["InWsl", "not_installed", "open_distro", "open_wsl", "update_hint"]
