"""Finds the causes behind a log, using the rules in rules/ and the facts in compat/."""
