"""The compose file's own commands and health checks, run outside containers, on loopback."""

import os
import re
import subprocess
import sys
import tomllib

import yaml

from pgsquehub import Queue
from tests.integrations.observed import get
from tests.support.daemon import find_program
from tests.support.network import LOOPBACK, free_port
from tests.support.processes import CHECKOUT
from tests.support.redis_server import RedisServer
from tests.support.waiting import wait_until

DOCKER = CHECKOUT / "docker"
COMPOSE = (DOCKER / "compose.yaml").read_text()
SECRET = "0123456789abcdef0123"


def services_on_this_host(ports):
    """With each variable at its default, or else a secret, and with other ports."""
    text = re.sub(r"\$\{\w+:(?:-(.*?)|\?.*?)\}", lambda match: match[1] or SECRET, COMPOSE)
    for port, other in ports.items():
        text = re.sub(rf"\b{port}\b", str(other), text)
    return yaml.safe_load(text.replace("0.0.0.0", LOOPBACK))["services"]


def is_healthy(service):
    _, program, *arguments = service["healthcheck"]["test"]
    program = sys.executable if program == "python" else find_program(program)
    environment = os.environ | service["environment"] | {"no_proxy": LOOPBACK}
    return subprocess.run([program, *arguments], env=environment, capture_output=True).returncode == 0


def test_every_port_is_on_loopback_and_every_lasting_service_is_checked():
    for name, service in yaml.safe_load(COMPOSE)["services"].items():
        assert all(port.startswith("127.0.0.1:") for port in service.get("ports", ()))
        assert ("healthcheck" in service) == (name != "migrate")


def test_the_build_context_and_the_extras_are_what_the_package_needs():
    project = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())
    wheel = project["tool"]["hatch"]["build"]["targets"]["wheel"]
    needed = {"pyproject.toml", project["project"]["readme"], *wheel["packages"], *wheel["force-include"]}
    assert needed <= set(re.findall(r"^!(.+)", (CHECKOUT / ".dockerignore").read_text(), re.MULTILINE))
    [extras] = re.findall(r'"\.\[(.+)\]"', (DOCKER / "Dockerfile").read_text())
    assert set(extras.split(",")) <= set(project["project"]["optional-dependencies"])


def test_the_services_start_become_healthy_run_jobs_and_stop_cleanly(empty_postgres_url, spawn):
    redis, metrics_port = RedisServer(password=SECRET), free_port()
    services = services_on_this_host({6379: redis.port, 9464: metrics_port, 8420: free_port()})
    redis.arguments = services["redis"]["command"][1:]

    def start(name):
        environment = services[name]["environment"] | {"PYTHONDONTWRITEBYTECODE": 1}
        environment["PGSQUEHUB_DATABASE_URL"] = empty_postgres_url
        environment["PGSQUEHUB_REDIS_URL"] = environment["PGSQUEHUB_REDIS_URL"].replace(
            "@redis", f"@{LOOPBACK}"
        )
        return spawn(*services[name]["command"], env=environment, cwd=DOCKER / "app")

    with redis:
        assert is_healthy(services["redis"])
        assert not is_healthy(services["worker"])
        assert start("migrate").finish() == 0
        running = {name: start(name) for name in ("worker", "dashboard")}
        wait_until(lambda: all(is_healthy(services[name]) for name in running), 60, interval=0.3)

        for name, url in {"PostgreSQL": empty_postgres_url, "Redis": redis.url}.items():
            with Queue(url) as queue:
                queue.push("Greet", {"name": name})
            running["worker"].wait_for_output(f'"message": "Hello, {name}"')
        assert 'pgsquehub_store_up{connection="redis"} 1' in get(metrics_port, "/metrics")[1]

        for process in running.values():
            process.terminate()
        for process in running.values():
            assert process.finish() == 0
            assert SECRET not in process.output
