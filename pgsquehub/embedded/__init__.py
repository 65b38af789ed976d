"""A private PostgreSQL server, for the demo, local work and tests."""

from pgsquehub.embedded.server import PrivateServer

__all__ = ["PrivateServer"]
