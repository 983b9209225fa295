"""--help and list, which must answer at once."""

import pkgutil
import subprocess
import sys
from importlib import import_module

import click
import pytest

import stackbuild.cli
from stackbuild.cli.menu import MENU, MODULES
from stackbuild.recipe import listing

HEAVY = {
    *("asyncio", "docker", "filelock", "http.client", "importlib.metadata", "installer", "isal"),
    *("jinja2", "rattler", "requests", "rich", "sqlite3", "ssl", "tarfile", "zstandard"),
    *("packaging", "yaml", "stackbuild.cli.build", "stackbuild.compat.selection"),
}


@pytest.fixture(scope="module", autouse=True)
def saved_listing():
    """A checkout has a current listing only just after it was installed."""
    listing.save_listing()


def loaded_by(*args):
    script = "import sys, stackbuild.cli as c; assert not c.main(); print(*sys.modules)"
    output = subprocess.check_output([sys.executable, "-c", script, *args], text=True)
    return set(output.splitlines()[-1].split())


@pytest.mark.parametrize("command", ["--help", "list"])
def test_no_heavy_module_is_loaded(command):
    loaded = loaded_by(command)
    assert "click" in loaded
    assert not loaded & HEAVY


def test_choose_reads_no_recipe_and_loads_nothing_for_the_network_or_the_store():
    loaded = loaded_by("choose", "tensorflow==2.7", "--gpu", "8.6")
    assert loaded & HEAVY == {"packaging", "stackbuild.compat.selection"}
    assert not loaded & {"logging", "subprocess", "stackbuild.net", "stackbuild.store"}


def commands_in(module):
    defined = [x for x in vars(module).values() if isinstance(x, click.Command)]
    nested = [inner for x in defined for inner in getattr(x, "commands", {}).values()]
    return [x for x in defined if x not in nested]


def test_every_command_takes_json_once_however_often_it_is_looked_up(capsys):
    names = [[name] for rows in MENU.values() for name, _, _ in rows if name != "wsl"]
    for words in [*names, ["wsl", "install"], ["wsl", "list"]] * 2:
        assert stackbuild.cli.main([*words, "--help"]) == 0
        assert capsys.readouterr().out.count("  --json ") == 1


def test_every_command_is_on_the_menu():
    commands = {
        command.name: (module.name, command.hidden)
        for module in pkgutil.iter_modules(stackbuild.cli.__path__)
        for command in commands_in(import_module(f"stackbuild.cli.{module.name}"))
    }
    shown = {name for rows in MENU.values() for name, _, _ in rows}
    assert commands == {name: (module, name not in shown) for name, module in MODULES.items()}


def test_help_gives_each_command_one_whole_line(capsys):
    assert stackbuild.cli.main(["--help"]) == 0
    lines = [line.split(maxsplit=1) for line in capsys.readouterr().out.splitlines()]
    rows = [[name, summary] for rows in MENU.values() for name, _, summary in rows]
    assert [line for line in lines if line in rows] == rows


def test_a_mistyped_command_gets_the_nearest(cli):
    assert "Did you mean 'build'?" in cli("biuld").stderr
