import uuid
from contextlib import contextmanager

import psycopg
from pytest_postgresql.janitor import DatabaseJanitor

from pgsquehub.backends.postgres.url import conninfo
from tests.support.network import postgres_url_with


class Databases:
    """Makes throwaway databases on one server."""

    def __init__(self, server_url):
        self._server_url = server_url
        with psycopg.connect(conninfo(server_url)) as connection:
            info = connection.info
            self._login = {
                "host": info.host,
                "port": info.port,
                "user": info.user,
                "password": info.password or None,
                "maintenance_dbname": info.dbname,
            }

    @contextmanager
    def fresh(self, template_url=None):
        """The URL of a new database: empty, or a copy of another."""
        name = f"pgsquehub_test_{uuid.uuid4().hex[:12]}"
        template = template_url and psycopg.conninfo.conninfo_to_dict(template_url)["dbname"]
        with DatabaseJanitor(dbname=name, template_dbname=template, **self._login):
            yield postgres_url_with(self._server_url, dbname=name)
