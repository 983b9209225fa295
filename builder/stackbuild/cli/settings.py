"""Defines the `settings` command."""

import click

from stackbuild.app.settings import EffectiveSetting, effective_settings
from stackbuild.base.settings import settings_path, variable_for
from stackbuild.cli.output import print_json, print_table, wants_json


@click.command()
def settings() -> int:
    """Show the mirrors, proxy and certificates in effect, and where each comes from."""
    path, found = settings_path(), effective_settings()
    problems = list(dict.fromkeys(entry.problem for entry in found if entry.problem))
    if wants_json():
        print_json({"path": str(path), "settings": [_to_json(entry) for entry in found]})
        return int(bool(problems))
    rows = []
    for entry in found:
        first, *others = entry.values or ("(unusable)" if entry.problem else "",)
        rows.append((entry.key, first, path.name if entry.is_from_file else entry.origin))
        rows += [(" ", other, " ") for other in others]
    print_table(("SETTING", "VALUE", "FROM"), rows)
    state = "is" if path.exists() else "does not exist yet. Create it as"
    click.echo(f"\nThe settings file {state} {path}")
    for problem in problems:
        click.echo(f"{click.style('error:', fg='red', bold=True)} {problem}", err=True)
    return int(bool(problems))


def _to_json(entry: EffectiveSetting) -> dict[str, object]:
    return {
        "key": entry.key,
        "variable": variable_for(entry.key),
        "values": entry.values,
        "origin": entry.origin,
        "problem": entry.problem,
    }
