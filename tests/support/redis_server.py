import subprocess
from contextlib import ExitStack
from urllib.parse import quote

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from tests.support.daemon import Daemon, find_program
from tests.support.network import LOOPBACK, free_port
from tests.support.waiting import wait_until


class RedisServer(Daemon):
    """`RedisServer("--appendfsync", "always", password="secret", tls=True)`"""

    def __init__(self, *arguments, password=None, tls=False):
        super().__init__()
        self.arguments = arguments
        self.password = password
        self.tls = tls

    @property
    def certificate(self):
        return self.folder / "certificate.pem"

    @property
    def url(self):
        login = f":{quote(self.password, safe='')}@" if self.password else ""
        place = f"{login}{LOOPBACK}:{self.port}/0"
        return f"rediss://{place}?ssl_ca_certs={self.certificate}" if self.tls else f"redis://{place}"

    def client(self, **options):
        return redis.Redis.from_url(self.url, retry=Retry(NoBackoff(), 0), **options)

    def prepare(self):
        if self.tls:
            request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -subj /CN=localhost"
            names = f"-addext subjectAltName=IP:{LOOPBACK},DNS:localhost"
            command = [find_program("openssl"), *f"{request} {names} -keyout key.pem".split()]
            subprocess.run(
                [*command, "-out", self.certificate], cwd=self.folder, check=True, capture_output=True
            )

    def command(self):
        settings = {"bind": LOOPBACK, "port": self.port, "dir": self.folder, "appendonly": "yes", "save": ""}
        if self.password:
            settings["requirepass"] = self.password
        if self.tls:
            settings |= {
                "port": 0,
                "tls-port": self.port,
                "tls-cert-file": self.certificate,
                "tls-key-file": self.folder / "key.pem",
                "tls-auth-clients": "no",
            }
        flags = [part for name, value in settings.items() for part in (f"--{name}", value)]
        return [find_program("redis-server"), *map(str, [*flags, *self.arguments])]

    def answers(self):
        try:
            with self.client(socket_timeout=5) as client:
                return client.ping()
        except redis.ConnectionError:
            return False


class RedisCluster:
    """Three masters that share the slots. `url` leads to the first of `nodes`."""

    SLOTS = ((0, 5460), (5461, 10922), (10923, 16383))

    def __enter__(self):
        with ExitStack() as cleanup:
            buses = [free_port() for _ in self.SLOTS]
            self.nodes = [
                cleanup.enter_context(RedisServer("--cluster-enabled", "yes", "--cluster-port", bus))
                for bus in buses
            ]
            clients = [cleanup.enter_context(node.client()) for node in self.nodes]
            for epoch, (client, slots) in enumerate(zip(clients, self.SLOTS, strict=True), start=1):
                client.execute_command("CLUSTER", "SET-CONFIG-EPOCH", epoch)
                client.execute_command("CLUSTER", "ADDSLOTSRANGE", *slots)
            for client in clients[1:]:
                client.execute_command("CLUSTER", "MEET", LOOPBACK, self.nodes[0].port, buses[0])
            wait_until(lambda: all(client.cluster("info")["cluster_state"] == "ok" for client in clients), 30)
            self._cleanup = cleanup.pop_all()
        return self

    def __exit__(self, *exception):
        self._cleanup.close()

    @property
    def url(self):
        return self.nodes[0].url
