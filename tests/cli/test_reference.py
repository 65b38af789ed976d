"""docs/cli.md against the commands themselves."""

import re

import click

from pgsquehub.cli import main
from tests.support.processes import CHECKOUT

PAGE = (CHECKOUT / "docs" / "cli.md").read_text()
STORE_SECTION = "Choosing the store"


def commands_of(group, prefix=""):
    context = click.Context(group)
    for name in group.list_commands(context):
        command = group.get_command(context, name)
        if isinstance(command, click.Group):
            yield from commands_of(command, f"{name} ")
        else:
            yield prefix + name, command


def flags_in(text):
    """Each flag that heads a table's row, with the cell of its default."""
    return dict(re.findall(r"^\| `(--[\w-]+)[^|]*\|([^|]*)\|", text, re.MULTILINE))


def documented():
    sections = dict(re.findall(r"^## (.+)\n((?:(?!## ).*\n)*)", PAGE, re.MULTILINE))
    store_flags = flags_in(sections[STORE_SECTION])
    return {
        name: (store_flags if "(#choosing-the-store)" in text else {}) | flags_in(text)
        for heading, text in sections.items()
        for name in re.findall(r"`([a-z ]+)`", heading)
    }


def options_of(command):
    return {option.opts[0]: option for option in command.params if isinstance(option, click.Option)}


def test_the_page_has_every_command_and_flag_and_no_other():
    actual = {name: set(options_of(command)) for name, command in commands_of(main)}
    written = {name: set(flags) for name, flags in documented().items()}
    written["drain"].remove("--stop-when-empty")  # it shares its table with work
    assert written == actual


def test_the_page_has_the_defaults_that_help_shows():
    written = documented()
    for name, command in commands_of(main):
        for flag, option in options_of(command).items():
            if default := option.get_help_extra(click.Context(command)).get("default"):
                values = re.findall(r"`(.+?)`", written[name][flag])
                assert default.removesuffix(".0") in values, f"{name} {flag}"
