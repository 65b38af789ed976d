"""Reads the SQL out of the manual, and runs it in psql."""

import re
import subprocess

from pgsquehub.embedded.programs import find_programs
from tests.support.processes import CHECKOUT


def page(name):
    return (CHECKOUT / "docs" / name).read_text()


def recipes(name):
    """Each SQL block of a page, by the heading above it."""
    sections = re.findall(r"(?ms)^#+ ([^\n]+)\n(.*?)(?=^#+ |\Z)", page(name))
    blocks = {heading: re.findall(r"(?s)```sql\n(.*?)```", text) for heading, text in sections}
    return {heading: "".join(found) for heading, found in blocks.items() if found}


def psql(url, script, **variables):
    settings = [f"--set={name}={value}" for name, value in {"ON_ERROR_STOP": 1, **variables}.items()]
    command = [find_programs() / "psql", "--no-psqlrc", "--no-align", "--tuples-only", *settings, url]
    done = subprocess.run(command, input=script, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()
