import pytest

from tests.apps.worker.models import Tally


@pytest.fixture(autouse=True)
def _stage(tmp_path, monkeypatch):
    monkeypatch.setenv("JOBS_TEST_STAGE", str(tmp_path))
    (tmp_path / "notes").touch()


@pytest.fixture
def points(transactional_db):
    Tally.objects.create(name="points")
    return lambda: Tally.of("points")


@pytest.fixture
def start(worker):
    """A worker with one process and no schedules, unless the arguments say otherwise."""
    return lambda *args, **options: worker("--processes", "1", "--no-scheduler", *args, **options)
