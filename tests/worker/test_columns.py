import pickle
import random

import pytest

from django_jobs.store.claims import ClaimedJob
from django_jobs.worker import columns

pytestmark = pytest.mark.once


@pytest.mark.parametrize("count", [1, 2, 3, 256])
def test_jobs_come_out_of_the_pipe_as_they_went_in(count):
    dice = random.Random(count)
    for _ in range(20):
        choices = {name: [None, "a", 7][: dice.randint(1, 3)] for name in ClaimedJob._fields}
        jobs = [
            ClaimedJob(**{name: dice.choice(each) for name, each in choices.items()} | {"id": n})
            for n in range(count)
        ]

        assert list(columns.unpack(pickle.loads(pickle.dumps(columns.pack(jobs))))) == jobs
