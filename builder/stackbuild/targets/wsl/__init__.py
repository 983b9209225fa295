"""Exports, installs, updates and runs stacks as WSL 2 distros.

`filesystem` turns an image into a distro's files, among them the scripts in inside/. `install`,
`update` and `installed` manage distros, and `runtime` runs commands in one, all through `exe`.
"""
