from urllib.parse import quote, urlencode

import pytest
from django.contrib.sessions.models import Session
from django.utils import timezone

from django_jobs.serialization.codec import Reference
from django_jobs.serialization.masking import MASK, masked, scrubber
from django_jobs.testing import run_jobs
from tests.apps.core import jobs
from tests.apps.core.models import Note

pytestmark = pytest.mark.once


@pytest.mark.parametrize("secret", ["a+b/c d=", "back\\slash\n", "sésame", b"\xffbytes"])
def test_a_secret_is_masked_however_an_error_spells_it(secret):
    scrub = scrubber({"api_key": secret})
    assert scrub(repr(secret)).removeprefix("b") == f"'{MASK}'"
    assert scrub(urlencode({"k": secret})) == f"k={MASK}"
    assert scrub(quote(secret)) == MASK


def test_a_records_key_is_masked_under_a_secret_name_or_model(monkeypatch):
    record = Reference("core.note", "9944b091", "default")
    assert masked({"note": record})["note"].pk == "9944b091"
    assert masked({"token": record})["token"].pk == MASK
    monkeypatch.setattr(Note._meta, "object_name", "Token")
    assert masked(record).pk == MASK


def test_a_missing_record_does_not_give_away_its_secret_key(db, caplog):
    session = Session.objects.create(session_key="opensesame", expire_date=timezone.now())
    row = jobs.echo.enqueue(session)
    Session.objects.all().delete()
    run_jobs(raise_errors=False)
    row.refresh_from_db()
    assert row.last_error == "The record sessions.session no longer exists."
    assert "opensesame" not in caplog.text
