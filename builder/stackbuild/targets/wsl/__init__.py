"""Exports, installs, updates and runs stacks as WSL 2 distros.

Talking to WSL
    exe            runs wsl.exe, and tells its failures from those of a Linux command
    failures       the known errors and their remedies, from failures.toml
    prerequisites  checks Windows, WSL and the GPU before anything is downloaded
    locations      the Windows folder that holds a distro's disk

What is in a distro
    filesystem/    turns an image into a .wsl file, or into an update
    inside/        the scripts that run in a distro, and its icon
    marker         the file that says which stack a distro holds
    places         the paths of those files

Managing distros, which app/wsl.py offers as `stackbuild wsl ...`
    installed      lists, identifies, tests and removes them
    records        the store's record of them
    install        adds one
    update         changes one in place

Using a distro
    runtime        runs a command in it
    sharing        translates the host's paths for it
    wheel_runner   builds wheels in a temporary one

Installing without stackbuild
    setup_scripts  writes setup-wsl.sh and setup-wsl.ps1 from their templates
"""
