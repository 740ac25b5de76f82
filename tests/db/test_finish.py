from datetime import UTC, datetime, timedelta
from random import Random

import pytest

from django_jobs import enqueue_many
from django_jobs.db.base import Finished
from django_jobs.db.dialects import dialect
from django_jobs.models import Job
from tests.apps.worker import jobs

EPOCH = datetime(2020, 1, 1, tzinfo=UTC)
OFFSET = int(EPOCH.timestamp()) * 10**9


@pytest.mark.parametrize("gaps", [0, 0.02, 0.5, 0.99])
@pytest.mark.parametrize("claims", [[-5], [-5, 7, 2**62]])
def test_each_job_of_a_set_gets_its_own_times_and_result(db, gaps, claims):
    dice = Random(1)
    enqueue_many(jobs.nothing.prepare() for _ in range(150))
    ids = list(Job.objects.order_by("pk").values_list("pk", flat=True))
    claim_of = {pk: claims[place * len(claims) // len(ids)] for place, pk in enumerate(ids)}
    for claim in claims:
        Job.objects.filter(pk__in=[pk for pk in ids if claim_of[pk] == claim]).update(
            state="running", claim=claim
        )
    done = [pk for pk in ids if pk == ids[1] or dice.random() >= gaps]
    micros = {pk: dice.randrange(10**9) for pk in done}
    started = [micros[pk] * 1000 for pk in done]
    ended = [moment + 7000 for moment in started]
    finished = Finished(done, [claim_of[pk] for pk in done], started, ended, list(map(str, done)))

    assert dialect().finish(finished, OFFSET, alone=dialect().writes_alone) == len(done)

    found = Job.objects.filter(state="done").order_by("pk")
    assert list(found.values_list("pk", "result_json", "started_at", "finished_at")) == [
        (pk, str(pk), *(EPOCH + timedelta(microseconds=micros[pk] + n) for n in (0, 7)))
        for pk in done
    ]


@pytest.mark.only_db("postgresql")
def test_a_job_is_fenced_by_its_own_claim_and_not_by_any_of_the_set(db):
    ids = [jobs.nothing.enqueue().pk for _ in range(3)]
    Job.objects.update(state="running", claim=2)
    dialect().finish(Finished(ids, [2, 1, 2], [0] * 3, [0] * 3, [None] * 3), OFFSET, alone=True)
    assert [row.state for row in Job.objects.order_by("pk")] == ["done", "running", "done"]
