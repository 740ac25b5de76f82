"""The time that an event adds to a write, beside django-lifecycle with django-ox.

The models take turns in short rounds, and each is compared with the plain model in the same round.
"""

import gc
import statistics

from django.db import connection

from benchmarks.app.models import Hooked, Plain, Watched
from benchmarks.measuring import slow_link, timed

ROUNDS = 25
MANY = 5000


def _round(model, size):
    """Seconds a row."""

    def change(record):
        record.score += 1
        record.save()

    records = []
    creating = timed(lambda: records.extend(model.objects.create() for _ in range(size)))
    saving = timed(lambda: [change(record) for record in records])
    return {"create()": creating / size, "save()": saving / size}


def _bulk_round(model):
    creating = timed(model.objects.bulk_create, [model() for _ in range(MANY)])
    # A full collection would otherwise fall on the same model's turn in every round.
    gc.collect()
    loading = timed(lambda: list(model.objects.order_by("pk")[:MANY]))
    return {"bulk_create()": creating / MANY, "Loading": loading / MANY}


def _compare(measure, *arguments):
    rounds = [{m: measure(m, *arguments) for m in (Plain, Watched, Hooked)} for _ in range(ROUNDS)]
    figures = {}
    for name in rounds[0][Plain]:
        figures[f"{name} plain, µs"] = 1e6 * statistics.median(r[Plain][name] for r in rounds)
        for label, model in (("we add", Watched), ("they add", Hooked)):
            added = (r[model][name] - r[Plain][name] for r in rounds)
            figures[f"{name} {label}"] = 1e6 * statistics.median(added)
    return figures


def nearby():
    figures = _compare(_round, 100) | _compare(_bulk_round)
    return figures | {"bulk_create() they add": "no jobs"}


def two_ms_away():
    with slow_link(0.002) as database:
        connection.close()
        connection.settings_dict["PORT"] = database["PORT"]
        return _compare(_round, 20)
