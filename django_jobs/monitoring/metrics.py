"""Figures for Prometheus and CloudWatch. Their libraries are imported only when they are used."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

from django_jobs.api import conf
from django_jobs.db.connection import chunks
from django_jobs.housekeeping import statistics
from django_jobs.monitoring import counting, diagnosis, status
from django_jobs.monitoring.status import QueueStatus
from django_jobs.monitoring.workers import STATES as WORKER_STATES
from django_jobs.monitoring.workers import WorkerStatus, worker_statuses
from django_jobs.scheduler.status import every_schedule, stored_summary

if TYPE_CHECKING:
    from prometheus_client import Metric

# Counting done and cancelled jobs at every scrape would read the whole table.
STATES = ("scheduled", "blocked", "queued", "running", "failed")
# In seconds. Each is also a bound of the stored histograms, which are finer.
BUCKETS = (0.005, 0.025, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300, 600, 3000, 10_000)


class Collector:
    def collect(self) -> Iterator[Metric]:
        workers, queues, tally = _measure()
        names = {queue.name for queue in queues}.union(*tally.values())
        jobs = {(name, state): tally[state][name] for name in sorted(names) for state in STATES}
        yield _gauge("jobs", "Jobs that are unfinished or failed.", ["queue", "state"], jobs)
        for name, about, field in (
            ("oldest_wait_seconds", "How long the oldest queued job has waited.", "oldest_wait"),
            ("longest_wait_seconds", "The same with keys, limits and retries.", "longest_wait"),
            ("retrying_jobs", "Jobs that wait for their next attempt.", "retrying"),
            ("queue_paused", "1 if the queue is paused.", "paused"),
            ("queue_served", "1 if a live worker serves the queue.", "served"),
        ):
            yield _gauge(name, about, ["queue"], {(q.name,): getattr(q, field) for q in queues})
        alive = sum(worker.alive for worker in workers)
        yield _gauge("workers", "Workers that are alive.", [], {(): alive})
        states = Counter(worker.state for worker in workers)
        by_state = {(state,): states[state] for state in WORKER_STATES}
        yield _gauge("worker_states", "Workers in each state.", ["state"], by_state)
        kinds = Counter(problem.kind for problem in diagnosis.problems(workers, queues))
        by_kind = {(kind,): kinds[kind] for kind in diagnosis.KINDS}
        yield _gauge("problems", "The problems that the overview lists.", ["kind"], by_kind)
        yield from _attempts()
        schedules = [schedule for schedule in every_schedule() if schedule.active]
        for name, about, field in (
            ("schedule_late", "1 if the schedule is late.", "late"),
            ("schedule_failed", "1 if the schedule's last run failed.", "failed"),
        ):
            values = {(schedule.name,): getattr(schedule, field) for schedule in schedules}
            yield _gauge(name, about, ["schedule"], values)
        stored = {(kind,): count for kind, count in stored_summary()._asdict().items()}
        yield _gauge(
            "stored_schedules", "Stored schedules, in all and by trouble.", ["kind"], stored
        )


def as_prometheus() -> str:
    from prometheus_client import generate_latest

    return generate_latest(Collector()).decode()


def send_to_cloudwatch(namespace: str) -> int:
    """Publish each figure for every queue and for all together, and return how many values."""
    import boto3
    from botocore.config import Config

    workers, queues, tally = _measure()
    alive, problems = sum(w.alive for w in workers), diagnosis.problems(workers, queues)
    failed, queued = tally["failed"], tally["queued"]
    waits = {queue.name: queue.oldest_wait for queue in queues}
    data: list[Any] = [{"MetricName": "LiveWorkers", "Unit": "Count", "Value": alive}]
    data.append({"MetricName": "Problems", "Unit": "Count", "Value": len(problems)})
    for metric, unit, values, overall in (
        ("FailedJobs", "Count", failed, failed.total()),
        ("QueueDepth", "Count", queued, queued.total()),
        ("OldestWait", "Seconds", waits, max(waits.values(), default=0)),
    ):
        datum = {"MetricName": metric, "Unit": unit, "Value": overall}
        data.append(datum)
        data += [
            datum | {"Value": values.get(name, 0), "Dimensions": [{"Name": "Queue", "Value": name}]}
            for name in sorted({*waits, *failed})
        ]
    # The region and the keys are shared with SQS, but its address is not CloudWatch's.
    shared = {k: v for k, v in conf.get().sqs.get("CLIENT", {}).items() if k != "endpoint_url"}
    shared.setdefault("config", Config(connect_timeout=5, read_timeout=10))
    client = boto3.Session().client("cloudwatch", **shared)
    for chunk in chunks(data):
        client.put_metric_data(Namespace=namespace, MetricData=chunk)
    return len(data)


def _measure() -> tuple[list[WorkerStatus], list[QueueStatus], dict[str, Counter[str]]]:
    workers = worker_statuses()
    return workers, status.queues(workers), counting.exact_counts(STATES)


def _attempts() -> Iterator[Metric]:
    from prometheus_client.core import CounterMetricFamily, HistogramMetricFamily

    found, labels = sorted(statistics.all_time().items()), ["queue", "name"]
    about = "Attempts, by how they ended."
    counter = CounterMetricFamily("django_jobs_attempts", about, labels=[*labels, "outcome"])
    for key, figures in found:
        # Prometheus sees no increase in a series that starts at its first failure.
        for outcome in sorted({"done", "retried", "failed", *figures.attempts}):
            counter.add_metric([*key, outcome], figures.attempts[outcome])
    yield counter
    for name, about in (
        ("run", "How long attempts ran."),
        ("wait", "How long attempts waited after they fell due."),
    ):
        family = HistogramMetricFamily(f"django_jobs_{name}_seconds", about, labels=labels)
        for key, figures in found:
            histogram = getattr(figures, name)
            buckets = [(str(float(bound)), histogram.at_most(bound)) for bound in BUCKETS]
            family.add_metric(key, [*buckets, ("+Inf", histogram.buckets.total())], histogram.total)
        yield family


def _gauge(name: str, about: str, labels: list[str], values: Mapping[Any, float]) -> Metric:
    from prometheus_client.core import GaugeMetricFamily

    family = GaugeMetricFamily(f"django_jobs_{name}", about, labels=labels)
    for label_values, value in values.items():
        family.add_metric(label_values, float(value))
    return family
