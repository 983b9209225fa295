"""Checks the entries of a recipe's `env:`."""

import re

from stackbuild.recipe.document import Text


def read_variable(name: Text, value: Text) -> tuple[str, str]:
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name.value):
        raise name.error(f"`{name.value}` cannot name a variable.", "Use letters, digits and _.")
    if re.search(r"[\r\n]", value.value):
        raise value.error(f"{name.value} spans lines, which no Dockerfile can hold.", "Join them.")
    return name.value, value.value
