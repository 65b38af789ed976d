"""Where a server is, and how our connections to it are made."""

import copy
import math
import os
from typing import Any
from weakref import WeakKeyDictionary

import psycopg
from psycopg.conninfo import make_conninfo

from pgsquehub.backends.credentials import CredentialSource, PasswordSource
from pgsquehub.backends.postgres import url as urls
from pgsquehub.backends.postgres.errors import unavailable
from pgsquehub.backends.postgres.wire import Wire
from pgsquehub.backends.urls import refuse_masked
from pgsquehub.contract.settings import ParametersFunction, PasswordFunction

AnyConnection = psycopg.Connection[Any] | psycopg.AsyncConnection[Any]

# psycopg's own prepared statements would break through a pooler; `Wire` prepares where it can.
CONNECT_OPTIONS: dict[str, Any] = {"autocommit": True, "prepare_threshold": None}


class Server:
    """Makes connections to one database. `place` says where that is, and holds no password."""

    def __init__(
        self,
        url: str,
        timeout: float,
        password: PasswordFunction | None = None,
        parameters: ParametersFunction | None = None,
    ) -> None:
        if not (password or parameters):
            refuse_masked(url)
        self._defaults = {
            "fallback_application_name": "pgsquehub",
            "target_session_attrs": "read-write",  # of several hosts, the primary
            "connect_timeout": str(math.ceil(timeout / 2)),
            "keepalives_idle": "30",
            "keepalives_interval": "10",
            "keepalives_count": "3",
        }
        self._worker: str | None = None
        self._given = urls.parameters(url)
        self._password = PasswordSource(password, timeout) if password else None
        self._parameters = (
            CredentialSource(parameters, "The function that gives the database's parameters", timeout)
            if parameters
            else None
        )
        self.place = urls.describe(self._conninfo(self._given, None))
        self.timeout = timeout
        self._wires: WeakKeyDictionary[AnyConnection, Wire] = WeakKeyDictionary()

    def listening_at(self, url: str) -> "Server":
        """Another route to this database.

        Unless its URL has a password, it gets one where this route does.
        """
        password, parameters = self._password, self._parameters
        if "password" in urls.parameters(url):
            return Server(url, self.timeout)
        if parameters and not password:
            return Server(url, self.timeout, lambda: str(parameters.function().get("password") or ""))
        return Server(url, self.timeout, password.function if password else None)

    def named(self, worker: str | None) -> "Server":
        """The same server, with a worker's id at the end of each connection's `application_name`."""
        named = copy.copy(self)
        named._worker = worker
        return named

    def conninfo(self) -> str:
        """The connection string for one new connection."""
        given = urls.for_libpq(self._parameters.ask()) if self._parameters else self._given
        return self._conninfo(given, self._password.ask() if self._password else None)

    async def aconninfo(self) -> str:
        given = urls.for_libpq(await self._parameters.aask()) if self._parameters else self._given
        return self._conninfo(given, await self._password.aask() if self._password else None)

    def connect(self) -> psycopg.Connection[Any]:
        try:
            return psycopg.connect(self.conninfo(), **CONNECT_OPTIONS)
        except psycopg.Error as error:
            raise unavailable(self.place, error) from None

    async def aconnect(self) -> psycopg.AsyncConnection[Any]:
        try:
            return await psycopg.AsyncConnection.connect(await self.aconninfo(), **CONNECT_OPTIONS)
        except psycopg.Error as error:
            raise unavailable(self.place, error) from None

    def wire(self, connection: AnyConnection) -> Wire:
        """The connection's one `Wire`, which remembers what has been prepared on it."""
        if connection not in self._wires:
            self._wires[connection] = Wire(connection, self.place, self.timeout)
        return self._wires[connection]

    def _conninfo(self, given: dict[str, str], password: str | None) -> str:
        chosen = self._defaults | given | {"client_encoding": "utf8"}
        if self._worker:
            name = given.get("application_name") or os.environ.get("PGAPPNAME") or "pgsquehub"
            chosen["application_name"] = f"{name[:50]} {self._worker}"  # the server keeps 63 bytes
        return make_conninfo("", **chosen if password is None else chosen | {"password": password})
