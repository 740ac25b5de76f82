"""`jobs health` and `metrics`, which machines read."""

from __future__ import annotations

import socket
from typing import Any

from django.core.management import CommandError
from django.db import Error

from django_jobs import monitoring
from django_jobs.management import arguments
from django_jobs.management.subcommands.output import Options, Output, add, plural
from django_jobs.monitoring import diagnosis, metrics
from django_jobs.utils.text import one_line


def register(subparsers: Any) -> None:
    about = "Exit 1 unless the database answers and a worker is alive."
    option = add(subparsers, "health", health, about, reports=True).add_argument
    option("--local", action="store_true", help="Count only workers on this host or container.")
    option("--queue", action="extend", type=arguments.queue_names, help="These must be served.")
    option("--max-wait", type=arguments.duration, help="No job may have waited longer.")
    about = "Print metrics in the Prometheus format."
    option = add(subparsers, "metrics", publish, about, reports=True).add_argument
    option("--cloudwatch", metavar="NAMESPACE", type=str.strip, help="Send them to CloudWatch.")


def health(out: Output, options: Options) -> None:
    try:
        complaints = _complaints(options)
    except Error as error:
        complaints = [f"The queue's tables cannot be read: {one_line(str(error), 300)}"]
    out.report({"healthy": not complaints, "problems": complaints})
    if complaints:
        raise CommandError(" ".join(complaints))
    out.line("Healthy.")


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


def _complaints(options: Options) -> list[str]:
    workers = [worker for worker in monitoring.workers() if worker.alive]
    if options["local"]:
        host = socket.gethostname()
        workers = [worker for worker in workers if worker.name.rpartition(":")[0] == host]
        if not workers:
            return [f"No worker is alive on {host}."]
    if not workers:
        return [diagnosis.no_worker().message]
    names = options["queue"]
    found = [diagnosis.unserved(q) for q in names or () if not any(w.serves(q) for w in workers)]
    if options["max_wait"] is not None:
        found += diagnosis.long_waits(monitoring.queues(names=names), options["max_wait"])
    return [problem.message for problem in found]


def _send_to_cloudwatch(namespace: str) -> int:
    try:
        from botocore.exceptions import BotoCoreError, ClientError
    except ImportError:
        raise CommandError("--cloudwatch needs boto3. Install it with: pip install boto3") from None
    try:
        return metrics.send_to_cloudwatch(namespace)
    except (BotoCoreError, ClientError) as error:
        raise CommandError(f"CloudWatch did not take the metrics: {error}") from None
