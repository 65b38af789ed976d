"""A Django app: the project's queue, its schema in `manage.py migrate`, and a backend for Tasks."""

from pgsquehub.integrations.django.queues import get_queue
from pgsquehub.integrations.django.recycling import recycle_connections

__all__ = ["get_queue", "recycle_connections"]
