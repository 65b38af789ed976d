"""The Redis backend. Each operation is one call of a Lua script, which is in lua/."""

from pgsquehub.backends.redis.backend import RedisBackend

__all__ = ["RedisBackend"]
