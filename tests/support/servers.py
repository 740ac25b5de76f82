"""Throwaway servers on free loopback ports. The machine's own services are never used."""

import os
import shutil
import signal
import sys
import tempfile
from contextlib import closing, suppress
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

import psutil

from tests.support.processes import (
    IS_WINDOWS,
    MissingProgram,
    Process,
    find_program,
    free_port,
    is_listening,
    run,
    wait_for,
)

IS_ROOT = not IS_WINDOWS and os.geteuid() == 0
# PostgreSQL and PgBouncer refuse to run as root.
UNPRIVILEGED = {"user": "nobody"} if IS_ROOT else {}


def scratch_directory():
    """In memory where there is room: containers often give /dev/shm only 64 MB."""
    roomy = (
        not IS_WINDOWS
        and os.path.isdir("/dev/shm")
        and shutil.disk_usage("/dev/shm").free > 4 * 2**30
    )
    return Path(tempfile.mkdtemp(prefix="jobs-test-", dir="/dev/shm" if roomy else None))


class Server:
    """Keeps its port and its files from one `start()` to the next, until the `with` block ends."""

    host = "127.0.0.1"
    stop_signal = signal.SIGTERM
    run_as = {}
    process = None

    def __enter__(self):
        self.port = free_port()
        self.directory = scratch_directory()
        try:
            if self.run_as:
                shutil.chown(self.directory, **self.run_as)
            self.install()
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *exception):
        self.crash()
        shutil.rmtree(self.directory, ignore_errors=IS_WINDOWS)

    def install(self):
        pass

    def is_ready(self):
        return is_listening(self.port)

    def start(self):
        self.process = Process(self.command(), cwd=self.directory, **self.run_as)
        wait_for(lambda: not self.process.alive or self.is_ready(), timeout=90)
        assert self.process.alive, f"{type(self).__name__} did not start:\n{self.process.output}"

    def stop(self):
        if self.process:
            self.thaw()
            self.process.signal(self.stop_signal)
            self.process.wait()
            self.crash()

    def crash(self):
        if self.process:
            self.process.close()
            self.process = None

    def restart(self):
        self.stop()
        self.start()

    def freeze(self):
        """Keep every connection open and answer nothing."""
        self._signal_all(signal.SIGSTOP)

    def thaw(self):
        self._signal_all(signal.SIGCONT)

    def _signal_all(self, number):
        self.process.signal(number)
        for child in self.process.children():
            with suppress(psutil.NoSuchProcess):
                child.send_signal(number)


class SQLite(Server):
    """Only a directory: the databases are files, so that worker processes can share them."""

    def start(self):
        pass

    def address(self, name):
        path = str(self.directory / f"{name}.sqlite3")
        return {"ENGINE": "django.db.backends.sqlite3", "NAME": path, "TEST": {"NAME": path}}


class DatabaseServer(Server):
    def address(self, name):
        return {
            "ENGINE": f"django.db.backends.{self.engine}",
            "NAME": name,
            "HOST": self.host,
            "PORT": self.port,
            "USER": self.user,
        }

    def is_ready(self):
        try:
            self.execute("SELECT 1")
        except self.driver.OperationalError:
            return False
        return True

    def execute(self, statement):
        with closing(self.connect()) as connection, connection.cursor() as cursor:
            cursor.execute(statement)
            return cursor.fetchall() if cursor.description else None


class PostgreSQL(DatabaseServer):
    engine = "postgresql"
    user = "postgres"
    run_as = UNPRIVILEGED
    stop_signal = signal.SIGINT  # SIGTERM would wait for every client to leave.

    def __init__(self):
        self.bin = find_program("initdb").resolve().parent
        self.driver = import_module("psycopg" if find_spec("psycopg") else "psycopg2")

    def install(self):
        options = ["--auth=trust", "--no-sync", "--encoding=UTF8", "--locale=C"]
        command = [self.bin / "initdb", "-D", "data", "-U", self.user, *options]
        run(command, cwd=self.directory, **self.run_as)

    def command(self):
        # Without fsync a commit still survives `crash()`, which spares the kernel's cache.
        return [
            *(self.bin / "postgres", "-D", "data", "-h", self.host, "-p", self.port, "-k", ""),
            *("--fsync=off", "--max_connections=300", "--max_wal_size=256MB"),
            "--dynamic_shared_memory_type=mmap",
        ]

    def start(self):
        # A killed server leaves its lock, and its pid may linger as a zombie.
        (self.directory / "data/postmaster.pid").unlink(missing_ok=True)
        super().start()

    def __exit__(self, *exception):
        # Only a shutdown frees the server's System V memory segment.
        self.stop_signal = signal.SIGQUIT
        self.stop()
        super().__exit__()

    def connect(self):
        connection = self.driver.connect(host=self.host, port=self.port, user=self.user)
        connection.autocommit = True
        return connection


class MariaDB(DatabaseServer):
    engine = "mysql"
    user = "root"
    program = "mariadbd"

    def __init__(self):
        self.server = find_program(self.program)
        if not find_spec("MySQLdb"):
            raise MissingProgram(
                "mysqlclient is not installed; building it takes a C compiler, pkg-config "
                "and the client headers (libmariadb-dev on Debian)"
            )
        self.driver = import_module("MySQLdb")

    def options(self):
        return [
            "--no-defaults",
            f"--datadir={self.directory}/data",
            f"--tmpdir={self.directory}",
            *(["--user=root"] if IS_ROOT else []),
        ]

    def install(self):
        options = ["--auth-root-authentication-method=normal", "--skip-test-db"]
        run([find_program("mariadb-install-db"), *self.options(), *options])

    def command(self):
        return [
            *(self.server, *self.options(), f"--bind-address={self.host}", f"--port={self.port}"),
            *(f"--socket={self.directory}/socket", "--character-set-server=utf8mb4"),
            "--max-connections=300",
            # The default from MariaDB 11.6 on.
            "--loose-innodb-snapshot-isolation=ON",
        ]

    def connect(self):
        return self.driver.connect(host=self.host, port=self.port, user=self.user)


class MySQL(MariaDB):
    program = "mysqld"

    def __init__(self):
        super().__init__()
        if self.server.resolve().name == "mariadbd":
            raise MissingProgram("MySQL is not installed (this mysqld is MariaDB)")

    def install(self):
        run([self.server, *self.options(), "--initialize-insecure"])

    def command(self):
        return [*super().command(), "--mysqlx=OFF", "--skip-log-bin"]


DATABASES = {"sqlite": SQLite, "postgresql": PostgreSQL, "mariadb": MariaDB, "mysql": MySQL}


class PgBouncer(Server):
    run_as = UNPRIVILEGED

    def __init__(self, upstream_port):
        self.program = find_program("pgbouncer")
        self.upstream_port = upstream_port

    @property
    def settings(self):
        return {"DATABASES": {"default": {"PORT": self.port, "DISABLE_SERVER_SIDE_CURSORS": True}}}

    def install(self):
        (self.directory / "users").write_text(f'"{PostgreSQL.user}" ""\n')
        (self.directory / "pgbouncer.ini").write_text(
            f"[databases]\n* = host={self.host} port={self.upstream_port}\n"
            f"[pgbouncer]\nlisten_addr = {self.host}\nlisten_port = {self.port}\n"
            "unix_socket_dir =\nauth_type = trust\nauth_file = users\npool_mode = transaction\n"
        )

    def command(self):
        return [self.program, "pgbouncer.ini"]


class Redis(Server):
    def __init__(self):
        self.program = find_program("redis-server", "valkey-server")

    @property
    def url(self):
        return f"redis://{self.host}:{self.port}/0"

    @property
    def settings(self):
        cache = {"BACKEND": "django_redis.cache.RedisCache", "LOCATION": self.url}
        return {"CACHES": {"default": cache}}

    def command(self):
        return [self.program, "--bind", self.host, "--port", self.port, "--save", ""]


class SQS(Server):
    """moto, which serves CloudWatch on the same port."""

    @property
    def url(self):
        return f"http://{self.host}:{self.port}"

    @property
    def client_options(self):
        return {"endpoint_url": self.url, "region_name": "us-east-1"}

    def client(self, service="sqs"):
        return import_module("boto3").Session().client(service, **self.client_options)

    def command(self):
        return [sys.executable, "-m", "moto.server", "-H", self.host, "-p", self.port]
