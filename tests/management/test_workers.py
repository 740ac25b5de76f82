import json

import pytest
from django.core.management import CommandError
from django.db import connection

from django_jobs.models import Job, PausedQueue, Worker
from tests.apps.ops.helpers import jobs, jobs_json, make, make_worker
from tests.apps.ops.jobs import succeed
from tests.support import manage, wait_for
from tests.worker.watching import SLOW, worker_is


def is_done(row):
    return Job.objects.filter(pk=row.pk, state="done").exists


def test_a_running_worker_is_paused_resumed_probed_and_restarted(spawn):
    process = spawn("jobs", "worker", "--processes=1", "--queue=default,other")
    first = worker_is("working")
    assert jobs("health", "--local", "--queue=other") == "Healthy.\n"

    assert jobs("pause", " Default") == 'The queue "default" is paused.\n'
    held, free = succeed.enqueue(), succeed.using(queue_name="other").enqueue()
    wait_for(is_done(free))
    assert Job.objects.get(pk=held.pk).state == "queued"
    jobs("resume", "default")
    wait_for(is_done(held))

    assert jobs_json("restart") == {"restarting": 1}
    wait_for(Worker.objects.filter(started_at__gt=first.started_at, state="working").exists, SLOW)
    wait_for(is_done(succeed.enqueue()))
    assert process.stop() == 0


def test_pausing_a_queue_that_nothing_uses_warns(db):
    assert 'Did you mean "default"?' in jobs("pause", "defualt")
    assert jobs_json("resume", "defualt") == {"resumed": ["defualt"]}
    assert not PausedQueue.objects.exists()


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["--local"], "No worker is alive on"),
        (["--queue=mail"], 'No worker serves the queue "mail"'),
        (["--max-wait=1m"], "has waited 2 min"),
    ],
)
def test_health_can_ask_for_more(db, args, message):
    make_worker(queues="default")
    make(age=120)
    assert jobs_json("health") == {"healthy": True, "problems": []}
    with pytest.raises(CommandError, match=message):
        jobs("health", *args)


@pytest.mark.once
def test_exit_codes_and_djangos_own_options(transactional_db):
    make_worker(silent_for=25)
    done = manage("jobs", "health", "--json", "--settings=tests.settings", "-v0", check=False)
    assert done.returncode == 1
    assert json.loads(done.stdout) == {"healthy": False, "problems": ["No worker is alive."]}
    assert manage("jobs", "retry", "twelve", check=False).returncode == 2


@pytest.mark.once
def test_a_database_without_tables_gets_advice(tmp_path):
    empty = {"DATABASES": {"default": {"NAME": tmp_path / "empty.db"}}}
    done = manage("jobs", "status", settings=empty, check=False)
    assert "manage.py migrate" in done.stderr and "Traceback" not in done.stderr
    assert "tables cannot be read" in manage("jobs", "health", settings=empty, check=False).stderr


@pytest.mark.only_db("postgresql", "mariadb", "mysql")
def test_health_fails_when_the_database_is_away(private_db):
    private_db.stop()
    done = manage("jobs", "health", "--json", check=False)
    private_db.start()
    connection.close()
    assert done.returncode == 1
    assert "cannot be read" in json.loads(done.stdout)["problems"][0]


@pytest.mark.once
def test_text_that_the_output_cannot_encode_is_escaped(transactional_db):
    make(state="failed", last_error="Not ✓")
    assert "Not \\u2713" in manage("jobs", "list", env={"PYTHONIOENCODING": "cp1252"}).stdout
