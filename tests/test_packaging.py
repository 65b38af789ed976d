"""The package works away from the checkout. Its dependencies come from the environment of the tests."""

import os
import shutil
import subprocess
import sys

import pytest

from tests.support.processes import CHECKOUT

APPLICATION = """
import pgsquehub

class Greet(pgsquehub.Job):
    who: str

    def handle(self):
        print(f"Hello, {self.who}, from {pgsquehub.__file__}")

queue = pgsquehub.Queue()
"""
PIP = (sys.executable, "-m", "pip", "--disable-pip-version-check", "--no-cache-dir")
OFFLINE = ("--no-deps", "--no-index", "--no-build-isolation")


def run(*command, cwd):
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def built_wheel(folder):
    run(*PIP, "wheel", *OFFLINE, CHECKOUT, cwd=folder)
    [wheel] = folder.glob("*.whl")
    return wheel


def git_url(folder):
    """A new repository of the working tree, so that uncommitted changes are tested too."""
    for name in ("pgsquehub", "sql", "alembic"):
        shutil.copytree(CHECKOUT / name, folder / name)
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(CHECKOUT / name, folder)
    git = ("git", "-c", "user.name=test", "-c", "user.email=test@localhost", "-c", "commit.gpgsign=false")
    for command in ("init", "add .", "commit --no-verify --message=test"):
        run(*git, *command.split(), cwd=folder)
    return f"git+{folder.as_uri()}"


@pytest.mark.parametrize("source", [built_wheel, git_url])
def test_the_installed_package_migrates_and_runs_jobs(
    source, tmp_path_factory, empty_postgres_url, monkeypatch
):
    for name in [name for name in os.environ if name.startswith("GIT_")]:
        monkeypatch.delenv(name)  # Under a git hook, these would lead to the checkout's own repository.
    build, site, project = (tmp_path_factory.mktemp(name) for name in ("build", "site", "project"))
    run(*PIP, "install", *OFFLINE, "--target", site, source(build), cwd=project)
    assert {path.name for path in site.iterdir() if path.suffix != ".dist-info"} == {"bin", "pgsquehub"}
    assert (site / "pgsquehub/py.typed").exists()

    monkeypatch.setenv("PYTHONPATH", str(site))
    monkeypatch.setenv("PGSQUEHUB_DATABASE_URL", empty_postgres_url)
    (project / "shop.py").write_text(APPLICATION)
    run(site / "bin/pgsquehub", "migrate", cwd=project)
    run(sys.executable, "-c", "import shop; shop.queue.dispatch(shop.Greet('world'))", cwd=project)
    assert f"Hello, world, from {site}" in run(site / "bin/pgsquehub", "drain", "shop", cwd=project)
