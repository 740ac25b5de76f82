"""A whole Celery project in processes of its own, on our broker and on Celery's worker."""

import json
import shutil
import sqlite3
import sys
import tomllib
from collections import defaultdict
from contextlib import closing
from pathlib import Path

import pytest

from tests.project.pages import user_environment
from tests.support import ROOT, Process, wait_for
from tests.support.processes import run

pytestmark = pytest.mark.once

SOURCE = Path(__file__).with_name("project")
CELERY = ["-m", "celery", "-A", "shop"]


class Shop:
    def __init__(self, directory, broker="django-jobs://", **env):
        directory.mkdir(exist_ok=True)
        self.directory = directory
        env |= {"SHOP_DIRECTORY": str(directory), "SHOP_BROKER": broker, "PYTHONWARNINGS": ""}
        env |= {"PYTHONPATH": f"{ROOT}:{SOURCE}", "DJANGO_SETTINGS_MODULE": "shop.settings"}
        self.options = {"cwd": directory, "env": user_environment(**env)}

    def run(self, *args, **options):
        return run([sys.executable, *args], **self.options, **options)

    def start(self, *args):
        return Process([sys.executable, *args], **self.options)

    def notes(self):
        notes, path = defaultdict(list), self.directory / "notes"
        for topic, value in map(json.loads, path.read_text().splitlines() if path.exists() else []):
            notes[topic].append(value)
        return notes

    def query(self, sql):
        with closing(sqlite3.connect(self.directory / "shop.sqlite3", timeout=30)) as database:
            database.isolation_level = None
            return database.execute(sql).fetchall()


@pytest.fixture(scope="module")
def migrated(tmp_path_factory):
    shop = Shop(tmp_path_factory.mktemp("migrated"))
    shop.run("-m", "django", "migrate", "-v0")
    return shop


@pytest.fixture
def new_shop(migrated, tmp_path):
    def new(name="shop", **options):
        return Shop(shutil.copytree(migrated.directory, tmp_path / name), **options)

    return new


RESULTS = {
    "plain": 3,
    "compressed": 3,
    "by name": 7,
    "chain": 12,
    "broken chain": "ValueError",
    "group": [0, 2, 4],
    "chord": 6,
    "link": 4,
    "errback": "ValueError",
    "request": {
        "queue": "reports",
        "tenant": 7,
        "is_eager": False,
        "is_root": True,
        "process_was_started": True,
    },
    "retries": 2,
    "gives up": "OSError",
    "replaced": 2,
    "ignores": "by hand",
    "get in a task": "RuntimeError",
    "expired": "TaskRevokedError",
    "soft limit": "cleaned up",
    "hard limit": "TimeLimitExceeded",
    "crash": "WorkerLostError",
    "acks_late": True,
    "was delayed": True,
    "was limited": True,
}


def observe(shop, worker):
    """The results that the sender got, and what the tasks, their classes and signals noted."""
    with worker, shop.start(SOURCE / "scenario.py") as scenario:
        assert scenario.wait(150) == 0
        wait_for(lambda: shop.notes()["link"] and shop.notes()["errback of crashing"])
        assert worker.stop() == 0
        notes = shop.notes()
        assert notes.pop("process")
        # At a time limit, Celery's worker may send task_failure twice.
        notes["signals of shop.tasks.hangs"] = set(notes["signals of shop.tasks.hangs"])
        # A retry may start in one process before the other has sent its last signals.
        notes = {topic: sorted(values) for topic, values in notes.items()}
        return json.loads(scenario.output.splitlines()[-1]), notes


def test_the_same_happens_as_on_celerys_own_worker(new_shop, redis_server):
    theirs, ours = new_shop("theirs", broker=redis_server.url), new_shop("ours")
    quiet = ["--without-gossip", "--without-mingle", "--without-heartbeat"]
    theirs.run("-m", "django", "shell", "-c", SEND + "note.delay('migration', 'ran')")

    expected = observe(theirs, theirs.start(*CELERY, "worker", "-c2", "-Qcelery,reports", *quiet))
    results, notes = observe(ours, ours.start("-m", "django", "runworker", "--processes=2"))

    assert results == expected[0] == RESULTS
    assert notes == expected[1]
    assert notes["crashes"] == notes["migration"] == ["ran"]
    failed = ours.query("SELECT name FROM django_jobs_job WHERE state = 'failed' ORDER BY name")
    assert failed == ours.query("SELECT name FROM django_jobs_alert ORDER BY name")
    names = ["crashes", "fail", "fail", "gives_up", "hangs", "waits_for_another"]
    assert failed == [(f"shop.tasks.{name}",) for name in names]


SEND = "import shop.celery; from shop.tasks import *; "


def test_beat_enqueues_and_celerys_worker_refuses_to_start(new_shop):
    shop = new_shop()

    with shop.start(*CELERY, "beat"), shop.start(*CELERY, "worker") as worker:
        wait_for(lambda: shop.query("SELECT 1 FROM django_jobs_job WHERE name = 'shop.tasks.add'"))
        assert worker.wait() != 0 and 'Run "manage.py runworker"' in worker.output


def test_the_celery_command_can_send_a_task_and_says_what_it_cannot_do(new_shop):
    shop = new_shop()
    # What installing the package leaves for the command to find.
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    ((name, target),) = project["entry-points"]["celery.commands"].items()
    (metadata := shop.directory / "django_model_jobs-0.dist-info").mkdir()
    (metadata / "entry_points.txt").write_text(f"[celery.commands]\n{name} = {target}\n")

    shop.run(*CELERY, "call", "shop.tasks.total", "--args", "[[1]]")
    revoked = shop.run(*CELERY, "control", "revoke", "some-id")
    refused = shop.run(*CELERY, "inspect", "ping", check=False)

    assert shop.query("SELECT 1 FROM django_jobs_job WHERE name = 'shop.tasks.total'")
    assert "revoked" in revoked.stdout
    assert refused.returncode and "only revoke works" in refused.stderr


def test_sentry_gets_one_event_for_a_failure_and_no_secret(new_shop):
    shop = new_shop(SHOP_SENTRY="1")
    shop.run(
        "-m",
        "django",
        "shell",
        "-c",
        SEND + "fail.delay(password='hunter' + '22'); gives_up.delay()",
    )

    done = shop.run("-m", "django", "runworker", "--burst", "--processes=1")

    text = (shop.directory / "sentry").read_text()
    errors = [json.loads(line)["exception"]["values"][-1]["type"] for line in text.splitlines()]
    assert sorted(errors) == ["OSError", "ValueError"]
    assert "hunter22" not in text + done.stdout + done.stderr


def test_tasks_share_a_connection_although_celerys_django_support_is_on(new_shop):
    shop = new_shop()
    shop.run("-m", "django", "shell", "-c", SEND + "[queries.delay() for _ in range(5)]")

    shop.run("-m", "django", "runworker", "--burst", "--processes=1")

    counts = shop.notes()["connections"]
    assert counts == counts[:1] * 5


WAIT_FOR_CHORDS = """
from celery import chord
lost = chord([stays.si()])(total.s())
print("lost:", repr(lost.get(timeout=90, propagate=False)), flush=True)
print("sum:", chord(add.s(n, n) for n in range(3))(total.s()).get(timeout=90))
"""


def test_a_killed_worker_reaches_whoever_waits_on_a_redis_result(new_shop, redis_server):
    shop = new_shop(SHOP_RESULTS=redis_server.url)
    worker = ["-m", "django", "runworker", "--processes=1"]

    with shop.start("-m", "django", "shell", "-c", SEND + WAIT_FOR_CHORDS) as sender:
        with shop.start(*worker) as killed:
            wait_for(lambda: shop.notes()["stays"], timeout=90)
            killed.kill()
        shop.query("UPDATE django_jobs_worker SET heartbeat_at = '2020-01-01 00:00:00'")
        with shop.start(*worker):
            assert sender.wait(120) == 0

        assert "lost: ChordError" in sender.output and "WorkerLostError" in sender.output
        assert "sum: 6" in sender.output
    assert shop.notes()["stays"] == ["started"]
    assert shop.query("SELECT name FROM django_jobs_alert") == [("shop.tasks.stays",)]
