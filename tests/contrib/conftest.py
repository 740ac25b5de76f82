import json
import sys
from functools import partial

import pytest

from tests.support.processes import ROOT, run
from tests.support.project import environment


@pytest.fixture(scope="session")
def observed(tmp_path_factory):
    """All that the SDKs sent, while one request enqueued jobs and a real worker ran them.

    An SDK cannot be taken out of a process again, so none is ever set up in the tests' own.
    """
    folder = tmp_path_factory.mktemp("observed")
    database = {"ENGINE": "django.db.backends.sqlite3", "NAME": str(folder / "db.sqlite3")}
    variables = {"OBSERVED": folder, "JOBS_TEST_DATABASES": json.dumps({"default": database})}
    app = "tests.contrib.observed"
    settings = {"INSTALLED_APPS": [app], "DJANGO_JOBS": {"MIDDLEWARE": [f"{app}.apps.Starts"]}}
    env = environment(settings, variables)
    python = partial(run, env=env, cwd=ROOT)
    python([sys.executable, "-m", "tests.contrib.observed.request"])
    python([sys.executable, "-m", "django", "runworker", "--burst", "--processes", "1"])

    def read(kind):
        texts = (path.read_text() for path in folder.glob(f"{kind}.*"))
        return [json.loads(line) for text in texts for line in text.splitlines()]

    return read
