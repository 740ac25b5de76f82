"""Every other feature, at a usual size and at ten times that."""

import json
import os
from functools import partial
from itertools import repeat

from django.db.models import F
from django.test import override_settings

from benchmarks.app import jobs, models
from benchmarks.cliffs import WORKER, ballast
from benchmarks.measuring import STAMPS, analyze, sql, timed, truncate, wait_until, workers
from django_jobs import batch, chain, enqueue_many
from django_jobs.housekeeping import tasks
from django_jobs.models import Job
from tests.support.servers import SQS


def at_two_sizes(usual):
    """Makes a benchmark of a function that takes a size and returns the seconds it needed."""

    def decorate(function):
        def benchmark():
            small, large = (size / function(size) for size in (usual, 10 * usual))
            return {"Size": f"{usual:,}", "A second": small, "At ten times the size": large}

        return benchmark

    return decorate


def _drain(fill, *flags, env=None):
    truncate("django_jobs_job", "django_jobs_alert")
    jobs.stamp.using(priority=1).enqueue(0)
    fill()
    analyze()
    # Only the state index can say this without reading every row.
    unfinished = Job.objects.filter(state__in=["blocked", "queued", "running", "scheduled"])
    with workers([[*WORKER, *flags]], env):
        wait_until(STAMPS.read_text)
        wait_until(lambda: not unfinished.order_by("state", "queue_name")[:1], every=0.05)
        ended = Job.objects.latest("finished_at").finished_at
        return ended.timestamp() - float(STAMPS.read_text().split()[1])


def _many(job, values):
    return partial(enqueue_many, map(job.prepare, values))


results = at_two_sizes(10_000)(lambda n: _drain(_many(jobs.returns, range(n))))
failing = at_two_sizes(2_000)(lambda n: _drain(_many(jobs.fails, range(n // 2))))
atomic = at_two_sizes(2_000)(lambda n: _drain(_many(jobs.atomic, range(n))))
unique_keys = at_two_sizes(5_000)(lambda n: _drain(_many(jobs.unique, range(n))))
ordered_keys = at_two_sizes(3_000)(
    lambda n: _drain(_many(jobs.ordered, (i % 100 for i in range(n))))
)
one_ordered_key = at_two_sizes(100)(lambda n: _drain(_many(jobs.ordered, repeat(1, n))))
a_limit = at_two_sizes(3_000)(lambda n: _drain(_many(jobs.limited, range(n))))
a_batch = at_two_sizes(20_000)(lambda n: _drain(batch(map(jobs.empty.prepare, range(n))).enqueue))
threads = at_two_sizes(2_000)(lambda n: _drain(_many(jobs.sleeps, repeat(0.02, n)), "--threads=50"))
async_jobs = at_two_sizes(2_000)(
    lambda n: _drain(_many(jobs.awaits, repeat(0.02, n)), "--threads=50")
)


@at_two_sizes(3_000)
def chains(size):
    links = (chain(*map(jobs.empty.prepare, range(3))) for _ in range(size // 3))
    return _drain(batch(links).enqueue)


@at_two_sizes(1_000)
def django_tasks(size):
    from benchmarks.queues.django_tasks import empty

    return _drain(lambda: [empty.enqueue(number) for number in range(size)])


def _drain_through(config, size):
    with override_settings(DJANGO_JOBS=config):
        return _drain(_many(jobs.empty, range(size)), env={"BENCH_DJANGO_JOBS": json.dumps(config)})


redis_driver = at_two_sizes(20_000)(partial(_drain_through, {"DRIVER": "redis"}))


@at_two_sizes(5_000)
def sqs_driver(size):
    keys = {"AWS_ACCESS_KEY_ID": "x", "AWS_SECRET_ACCESS_KEY": "x"}
    os.environ.update(keys, AWS_EC2_METADATA_DISABLED="true")
    with SQS() as sqs:
        sqs.client().create_queue(QueueName="default")
        return _drain_through({"DRIVER": "sqs", "SQS": {"CLIENT": sqs.client_options}}, size)


def _watched(size):
    sql("TRUNCATE app_watched")
    models.Watched.objects.bulk_create(models.Watched() for _ in range(size))
    analyze()
    return models.Watched.objects.all()


def _stored(size, state, **moments):
    sql("TRUNCATE django_jobs_job")
    ballast(size, state, **moments)
    analyze()
    return Job.objects.all()


bulk_update = at_two_sizes(10_000)(
    lambda n: timed(partial(_watched(n).update, score=F("score") + 1))
)
bulk_delete = at_two_sizes(10_000)(lambda n: timed(_watched(n).delete))
retrying = at_two_sizes(10_000)(lambda n: timed(_stored(n, "failed", finished_at="now()").retry))
cancelling = at_two_sizes(10_000)(lambda n: timed(_stored(n, "queued").cancel))


@at_two_sizes(100_000)
def pruning(size):
    sql("TRUNCATE django_jobs_bookmark")
    old = _stored(size, "done", finished_at="now() - interval '8 days' - n * interval '0.1 s'")

    def prune():
        while tasks.prune():
            pass

    seconds = timed(prune)
    assert not old.exists()
    return seconds
