from typing import TYPE_CHECKING

import pytest

from django_jobs.models import Job
from tests.apps.keys import jobs

if TYPE_CHECKING:
    from django_jobs.api.calls import Call

pytestmark = [pytest.mark.django_db, pytest.mark.once]


class Annotated:
    def on_enqueue(self, call: Call) -> None:
        call.meta["seen"] = True


def test_an_annotation_may_name_what_is_imported_only_for_type_checkers(settings):
    settings.DJANGO_JOBS = {"MIDDLEWARE": [Annotated]}
    jobs.plain.enqueue()
    assert Job.objects.get().meta == {"seen": True}
