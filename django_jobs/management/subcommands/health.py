"""`jobs health` and `metrics`, which machines read."""

import socket
import time
from collections.abc import Sequence
from typing import Any, NamedTuple

from django.core.management import CommandError
from django.db import Error

from django_jobs import monitoring
from django_jobs.management import arguments
from django_jobs.management.subcommands.output import Options, Output, add, plural
from django_jobs.models.workers import WorkerState
from django_jobs.monitoring import diagnosis, metrics
from django_jobs.utils.text import one_line
from django_jobs.worker import status
from django_jobs.worker.status import Status

# Seconds for which `jobs health` waits to see what becomes of a worker that is starting.
STARTING_FOR = 5


class Verdict(NamedTuple):
    problems: list[str]
    remark: str = "Healthy."
    # The problems may be over in a moment.
    is_starting: bool = False


def register(subparsers: Any) -> None:
    about = "Exit 1 unless the database answers and a worker is working."
    option = add(subparsers, "health", health, about, reports=True).add_argument
    option("--local", action="store_true", help="Probe this host's or container's own worker.")
    option("--queue", action="extend", type=arguments.queue_names, help="These must be served.")
    option("--max-wait", type=arguments.duration, help="No job may have waited longer.")
    about = "Print metrics in the Prometheus format."
    option = add(subparsers, "metrics", publish, about, reports=True).add_argument
    option("--cloudwatch", metavar="NAMESPACE", type=str.strip, help="Send them to CloudWatch.")


def health(out: Output, options: Options) -> None:
    deadline = time.monotonic() + STARTING_FOR
    while (verdict := _judge(options)).is_starting and time.monotonic() < deadline:
        time.sleep(0.2)
    out.report({"healthy": not verdict.problems, "problems": verdict.problems})
    if verdict.problems:
        raise CommandError(" ".join(verdict.problems))
    out.line(verdict.remark)


def publish(out: Output, options: Options) -> None:
    if (namespace := options["cloudwatch"]) is not None:
        count = _send_to_cloudwatch(namespace)
        out.report({"namespace": namespace, "published": count})
        out.line(f'Published {plural(count, "value")} under "{namespace}".')
    elif out.is_json:
        samples = (sample for family in metrics.Collector().collect() for sample in family.samples)
        out.report([{"name": s.name, "labels": s.labels, "value": s.value} for s in samples])
    else:
        out.stdout.write(metrics.as_prometheus())


def _judge(options: Options) -> Verdict:
    is_liveness_probe = options["local"] and not options["queue"] and options["max_wait"] is None
    if is_liveness_probe and (statuses := status.of_local_workers()):
        return _judge_liveness(statuses)
    try:
        return _judge_from_database(options)
    except Error as error:
        return Verdict([f"The queue's tables cannot be read: {one_line(str(error), 300)}"])


def _judge_liveness(statuses: Sequence[Status]) -> Verdict:
    """Fail only where restarting the worker could help."""
    states = {each.state for each in statuses}
    if WorkerState.WORKING in states:
        return Verdict([])
    stuck = [each for each in statuses if each.state == WorkerState.STUCK]
    if problems := [f"The worker is stuck. {s.reason}" for s in stuck if not s.awaits_database]:
        return Verdict(problems)
    if stuck:
        return Verdict([], f"Alive, and waiting for the database. {stuck[0].reason}")
    if WorkerState.DRAINING in states:
        return Verdict([], "Alive, and finishing its jobs.")
    return Verdict(["The worker is still starting."], is_starting=True)


def _judge_from_database(options: Options) -> Verdict:
    workers = [worker for worker in monitoring.workers() if worker.alive]
    if options["local"]:
        host = socket.gethostname()
        workers = [worker for worker in workers if worker.name.rpartition(":")[0] == host]
        if not workers:
            return Verdict([f"No worker is alive on {host}."])
    if not workers:
        return Verdict([diagnosis.no_worker().message])
    is_starting = any(worker.state == WorkerState.STARTING for worker in workers)
    if not any(worker.is_working for worker in workers):
        problems = [f"Worker {w.name} is {w.state}. {w.reason}".strip() for w in workers]
        return Verdict([one_line(problem) for problem in problems], is_starting=is_starting)
    names = options["queue"]
    found = [diagnosis.unserved(q) for q in names or () if not any(w.serves(q) for w in workers)]
    is_starting = is_starting and bool(found)
    if options["max_wait"] is not None:
        found += diagnosis.long_waits(monitoring.queues(names=names), options["max_wait"])
    return Verdict([problem.message for problem in found], is_starting=is_starting)


def _send_to_cloudwatch(namespace: str) -> int:
    try:
        from botocore.exceptions import BotoCoreError, ClientError
    except ImportError:
        raise CommandError("--cloudwatch needs boto3. Install it with: pip install boto3") from None
    try:
        return metrics.send_to_cloudwatch(namespace)
    except (BotoCoreError, ClientError) as error:
        raise CommandError(f"CloudWatch did not take the metrics: {error}") from None
