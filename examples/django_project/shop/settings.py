import os
import secrets

from psycopg.conninfo import conninfo_to_dict

_database = conninfo_to_dict(os.environ["DATABASE_URL"])

DATABASES = {
    "default": {
        "ENGINE": "django.db.backends.postgresql",
        "NAME": _database.pop("dbname"),
        "OPTIONS": _database,
    }
}
INSTALLED_APPS = ["pgsquehub.integrations.django", "shop"]
TASKS = {"default": {"BACKEND": "pgsquehub.integrations.django.backend.TaskBackend"}}

ALLOWED_HOSTS = ["localhost", "127.0.0.1"]
ROOT_URLCONF = "shop.urls"
SECRET_KEY = secrets.token_urlsafe()  # nothing here is signed
