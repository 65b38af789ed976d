"""What a `Queue` tells its backends."""

from msgspec import Struct


class StoreSettings(Struct, frozen=True, kw_only=True):
    timeout: float = 10.0  # seconds to wait for a connection, or for the reply to a small call
    pool_size: int = 10
    listen_url: str | None = None  # PostgreSQL: a direct URL for wake-ups, beside a pooler's
    namespace: str = "pgsquehub"  # Redis
    retention_hours: float = 168  # Redis: when a finished composition expires

    def __repr__(self) -> str:
        return "StoreSettings(...)"  # `listen_url` may hold a password
