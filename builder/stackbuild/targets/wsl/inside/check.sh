#!/bin/sh
# Runs as root, after pip-installs.sh, in a distro that already has the image. $1 is its Python
# version. It exits with 3 if a file of the stack has been changed, as by `sudo pip install`.
set -eu
export LC_ALL=C

found=$(mktemp -p /opt .stackbuild-check-XXX)
trap 'rm "$found"' EXIT
find /opt/stack/ -type f -printf '%s %Ts %P\0' | sort -z >"$found"
if grep -zv '\.pyc$' /opt/stack/share/stackbuild/inventory | sort -z | comm -z -23 - "$found" |
    grep -qz .; then
    exit 3
fi
reconcile_pip_installs "$1" "$1"
