"""Defines the `settings` command."""

from dataclasses import asdict

import click

from stackbuild.app.settings import in_effect
from stackbuild.base.settings import settings_path
from stackbuild.cli.options import json_option
from stackbuild.cli.output import print_json, print_table


@click.command()
@json_option
def settings(as_json: bool) -> int:
    """Show the mirrors, proxy and certificates in effect, and where each comes from."""
    path, found = settings_path(), in_effect()
    problems = list(dict.fromkeys(entry.problem for entry in found if entry.problem))
    if as_json:
        print_json({"path": str(path), "settings": [asdict(entry) for entry in found]})
        return int(bool(problems))
    rows = []
    for entry in found:
        first, *others = entry.values or ("(unusable)" if entry.problem else "",)
        is_filed = (entry.origin or "").endswith(str(path))
        rows.append((entry.key, first, path.name if is_filed else entry.origin))
        rows += [(" ", other, " ") for other in others]
    print_table(("SETTING", "VALUE", "FROM"), rows)
    state = "is" if path.exists() else "does not exist yet. Create it as"
    click.echo(f"\nThe settings file {state} {path}")
    for problem in problems:
        click.echo(f"{click.style('error:', fg='red', bold=True)} {problem}", err=True)
    return int(bool(problems))


COMMANDS = (settings,)
