"""What kind of machine this is."""

import platform
import sys

HOST_RUNS_STACKS = sys.platform == "linux" and platform.machine() == "x86_64"
"""Whether a stack's own programs can start here, with no engine or distro around them."""
