"""Has `manage.py migrate`, and so Django's test runner too, install the queue's schema."""

from typing import Any

from django.apps import AppConfig
from django.db.models.signals import post_migrate

from pgsquehub.integrations.django.queues import database_alias, database_url


class PgsquehubConfig(AppConfig):
    name = "pgsquehub.integrations.django"
    label = "pgsquehub"

    def ready(self) -> None:
        post_migrate.connect(_upgrade, sender=self)


def _upgrade(using: str, **others: Any) -> None:
    if using == database_alias() and (url := database_url()):
        from pgsquehub.migrations import upgrade

        upgrade(url)
