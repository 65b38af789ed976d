"""Where a server is, and how our connections to it are made."""

import math
from typing import Any
from weakref import WeakKeyDictionary

import psycopg
from psycopg.conninfo import make_conninfo

from pgsquehub.backends.postgres import url as urls
from pgsquehub.backends.postgres.failures import unavailable
from pgsquehub.backends.postgres.wire import Wire

AnyConnection = psycopg.Connection[Any] | psycopg.AsyncConnection[Any]

# psycopg's own prepared statements would break through a pooler; `Wire` prepares where it can.
CONNECT_OPTIONS: dict[str, Any] = {"autocommit": True, "prepare_threshold": None}


class Server:
    def __init__(self, url: str, timeout: float) -> None:
        defaults = {
            "fallback_application_name": "pgsquehub",
            "target_session_attrs": "read-write",  # of several hosts, the primary
            "connect_timeout": str(math.ceil(timeout / 2)),
            "keepalives_idle": "30",
            "keepalives_interval": "10",
            "keepalives_count": "3",
        }
        self.conninfo = make_conninfo("", **defaults | urls.parameters(url) | {"client_encoding": "utf8"})
        self.place = urls.describe(self.conninfo)
        self.timeout = timeout
        self._wires: WeakKeyDictionary[AnyConnection, Wire] = WeakKeyDictionary()

    def connect(self) -> AnyConnection:
        try:
            return psycopg.connect(self.conninfo, **CONNECT_OPTIONS)
        except psycopg.Error as error:
            raise unavailable(self.place, error) from None

    async def aconnect(self) -> AnyConnection:
        try:
            return await psycopg.AsyncConnection.connect(self.conninfo, **CONNECT_OPTIONS)
        except psycopg.Error as error:
            raise unavailable(self.place, error) from None

    def wire(self, connection: AnyConnection) -> Wire:
        if connection not in self._wires:
            self._wires[connection] = Wire(connection, self.place, self.timeout)
        return self._wires[connection]
