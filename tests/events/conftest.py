import pytest

from django_jobs.events import declarations
from django_jobs.models import Job
from tests.apps.events import jobs


class Log:
    """The events that were stored as jobs since it was last read."""

    last_id = 0

    def take(self):
        rows = list(Job.objects.filter(id__gt=self.last_id).order_by("id"))
        self.last_id = rows[-1].id if rows else self.last_id
        return [row.args[0] for row in rows]

    def one(self):
        [event] = self.take()
        return event

    def brief(self):
        """Each as (action, pk, changes), by primary key."""
        return sorted(((e.action, e.pk, e.changes) for e in self.take()), key=lambda e: e[1])


@pytest.fixture
def log(db):
    return Log()


@pytest.fixture(autouse=True)
def forget_declarations():
    """Undo the test's calls of watch()."""
    before = list(declarations.watched)
    yield
    declarations.watched[:] = before
    declarations.changed.send(None)
    jobs.received.clear()


@pytest.fixture
def upsert_by(db_name):
    """Options for an upsert on these fields, which MySQL does not let one name."""
    names_fields = db_name in ("sqlite", "postgresql")
    return lambda *names: {
        "update_conflicts": True,
        "unique_fields": names if names_fields else None,
    }
