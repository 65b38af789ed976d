import os
import random
import socket
import threading
from urllib.parse import quote, urlencode

from pgsquehub.backends.postgres.url import parameters

LOOPBACK = "127.0.0.1"

_random = random.SystemRandom()
_given = set()
_choosing = threading.Lock()  # tests that run side by side ask from several threads


def free_port():
    """A port that stays free while its server restarts.

    It lies below those that the kernel hands to clients, in a range of this xdist worker's own.
    """
    first = 12_000 + int(os.environ.get("PYTEST_XDIST_WORKER", "gw0").removeprefix("gw")) % 10 * 2_000
    with _choosing:
        for port in _random.sample(sorted(set(range(first, first + 2_000)) - _given), 100):
            with socket.socket() as probe:
                try:
                    probe.bind((LOOPBACK, port))
                except OSError:
                    continue
            _given.add(port)
            return port
    raise RuntimeError("No free port on loopback.")


def postgres_url_with(url, **changes):
    """A PostgreSQL URL with some of libpq's parameters changed. SQLAlchemy and psql take it too."""
    found = parameters(url) | {name: str(value) for name, value in changes.items()}
    login = ":".join(quote(found.pop(name), safe="") for name in ("user", "password") if name in found)
    database = quote(found.pop("dbname", ""))
    place = ""
    if not set(found.get("host", "/")) & set("/,:"):
        place = f"{found.pop('host')}:{found.pop('port', 5432)}"
    query = urlencode(found, safe="/,", quote_via=quote)
    return f"postgresql://{login}{login and '@'}{place}/{database}{query and '?'}{query}"
