#!/bin/sh
# Compiles the stack's Python files that have no bytecode, as in an image built on Windows.
# Without bytecode, each `import tensorflow` would take twice as long. This needs root.
exec 2>/dev/null
umask 022
export LC_ALL=C.UTF-8
find /opt/stack/lib -type f \( -name '*.py' -o -name '*.pyc' \) -print0 |
    sed -zE 's|/__pycache__/([^/]*)\.cpython-[0-9]+\.pyc$|/\1.py|' | sort -z | uniq -zu |
    xargs -0r -n 500 -P "$(nproc)" /opt/stack/bin/python -IS -W ignore -m compileall -qq
# Some packages ship files that cannot be compiled, and Python runs with or without bytecode.
exit 0
