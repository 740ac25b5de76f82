"""Troubles of a database server that stays up: a switchover, and a full connection limit."""

import shutil

from tests.support.processes import run, wait_for
from tests.support.servers import PostgreSQL


class Standby(PostgreSQL):
    """Streams from a primary until it is promoted."""

    def __init__(self, primary):
        super().__init__()
        self.primary = primary

    def install(self):
        copy_from(self.primary, self)


def copy_from(primary, server):
    shutil.rmtree(server.directory / "data", ignore_errors=True)
    source = ["-h", primary.host, "-p", primary.port, "-U", primary.user]
    options = ["--write-recovery-conf", "--checkpoint=fast", "--no-sync", "--no-manifest"]
    command = [server.bin / "pg_basebackup", "-D", "data", *source, *options]
    run(command, cwd=server.directory, **server.run_as)


class Pair:
    """Two PostgreSQL servers. A new connection reaches the one that takes writes."""

    def __init__(self, primary, standby):
        self.primary, self.other = primary, standby
        self.address = {
            "HOST": f"{primary.host},{standby.host}",
            "PORT": f"{primary.port},{standby.port}",
            "OPTIONS": {"target_session_attrs": "read-write"},
        }

    def switch_over(self):
        """Promote the standby. The old primary keeps its connections, and becomes read-only."""
        old, new = self.primary, self.other
        if not ask(new, "SELECT pg_is_in_recovery()"):
            new.stop()
            copy_from(old, new)
            new.start()
        old.execute("ALTER SYSTEM SET default_transaction_read_only = on")
        old.execute("SELECT pg_reload_conf()")
        wait_for(lambda: ask(old, "SHOW default_transaction_read_only") == "on")
        # Transactions that began before then can still write, and must reach the standby too.
        open_ones = f"""SELECT 1 FROM pg_stat_activity WHERE backend_type = 'client backend'
            AND xact_start < '{ask(old, "SELECT now()")}'"""
        wait_for(lambda: not old.execute(open_ones))
        position = ask(old, "SELECT pg_current_wal_flush_lsn()")
        wait_for(lambda: ask(new, f"SELECT pg_last_wal_receive_lsn() >= '{position}'"))
        assert ask(new, "SELECT pg_promote()")
        self.primary, self.other = new, old


class Account:
    """A database user without the privileges that would exempt it from a connection limit."""

    def __init__(self, name, vendor, execute):
        self.name, self.is_mysql, self.execute = name, vendor == "mysql", execute
        if self.is_mysql:
            execute(f"CREATE USER {name}@localhost")
            execute(f"GRANT SELECT, INSERT, UPDATE, DELETE ON *.* TO {name}@localhost")
        else:
            execute(f"CREATE ROLE {name} LOGIN IN ROLE {PostgreSQL.user}")

    def limit_connections(self, most):
        """Those that are open stay so. None lifts the limit."""
        if self.is_mysql:
            self.execute(
                f"ALTER USER {self.name}@localhost WITH MAX_USER_CONNECTIONS {most or 999}"
            )
        else:
            self.execute(f"ALTER ROLE {self.name} CONNECTION LIMIT {most or -1}")


def ask(server, query):
    return server.execute(query)[0][0]
