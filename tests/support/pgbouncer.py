import psycopg

from pgsquehub.embedded.account import Account
from tests.support.daemon import Daemon, find_program
from tests.support.network import LOOPBACK, postgres_url_with


class PgBouncer(Daemon):
    """Transaction pooling before one database: `PgBouncer(postgres_url, default_pool_size=2).url`"""

    def __init__(self, database_url, **settings):
        super().__init__()
        self.settings = settings
        self._database_url = database_url
        self._account = Account.unprivileged()

    def prepare(self):
        with psycopg.connect(self._database_url) as connection:
            info = connection.info
            target = f"{info.dbname} = host={info.host} port={info.port} user={info.user}"
            target += f" password='{info.password}'" if info.password else ""
            password = info.password or "pooled"
            (self.folder / "users").write_text(f'"{info.user}" "{password}"\n')
        self.url = postgres_url_with(self._database_url, host=LOOPBACK, port=self.port, password=password)
        settings = {
            "listen_addr": LOOPBACK,
            "listen_port": self.port,
            "unix_socket_dir": "",
            "auth_type": "md5",
            "auth_file": self.folder / "users",
            "pool_mode": "transaction",
            **self.settings,
        }
        lines = ["[databases]", target, "[pgbouncer]", *(f"{name} = {v}" for name, v in settings.items())]
        (self.folder / "pgbouncer.ini").write_text("\n".join(lines) + "\n")
        self._account.make_folder(self.folder)

    def command(self):
        return [find_program("pgbouncer"), self.folder / "pgbouncer.ini"]

    def process_options(self):
        return self._account.process_options()
