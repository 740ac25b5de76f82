"""All tenants' rows are in the same tables, so a primary key names one record for all of them."""

from io import StringIO

import pytest
from asgiref.sync import async_to_sync
from django.core.management import call_command

from django_jobs import batch, enqueue_many
from django_jobs.api import scopes
from django_jobs.models import Job
from django_jobs.store.outcomes import UNSTARTED
from django_jobs.testing import run_jobs
from tests.apps.core.jobs import echo
from tests.apps.core.models import Note
from tests.apps.keys import jobs
from tests.apps.keys.models import Article, Deal
from tests.concurrency.support import ERROR, end, start

tenant = jobs.Tenant().restore


def enqueue_as(name, *args):
    with tenant(name):
        return echo.enqueue(*args)


@pytest.fixture(params=["hashed", "stored by version 1"])
def age(request):
    """Call it once the jobs are enqueued."""
    return lambda: request.param == "hashed" or Job.objects.update(scope_hash=None)


def test_about_finds_the_tenants_own_jobs_and_those_of_no_tenant(age):
    note = Note.objects.create()
    ours, theirs, nobodys = (enqueue_as(name, note) for name in ("acme", "Acme", None))
    age()
    with tenant("acme"):
        assert set(Job.objects.about(note)) == {ours, nobodys}
        assert Job.objects.about(Note, note.pk).cancel() == 2
    assert Job.objects.get(state="queued") == theirs


def test_about_with_no_tenant_finds_every_tenants_jobs(age):
    note = Note.objects.create()
    rows = {enqueue_as(name, note) for name in ("acme", "bolt", None)}
    age()
    assert set(Job.objects.about(note)) == rows


def test_about_can_be_built_in_async_code():
    note = Note.objects.create()
    enqueue_as("acme", note)

    async def count():
        return await Job.objects.about(note).acount()

    assert async_to_sync(count)() == 1


def test_in_scope_lists_exactly_one_tenants_jobs(age):
    rows = {name: enqueue_as(name, 1) for name in ("a", "A", "a.*", "ü\\", 1, 12, (1, 2), None)}
    age()
    for name, row in rows.items():
        assert Job.objects.in_scope(Tenant=name).get() == row
        assert row.scope == ({} if name is None else {"Tenant": name})
        assert Job.objects.in_scope(**scopes.from_text(scopes.to_text(row.scope))).get() == row
        with tenant(name):
            assert Job.objects.in_scope().get() == row


def test_an_argument_cannot_pass_for_a_tenant():
    enqueue_as("bolt", {"context": {"Tenant": "acme"}})
    enqueue_as(None, {"context": {"Tenant": "acme"}})
    assert not Job.objects.in_scope(Tenant="acme").exists()


def test_in_scope_names_the_context_that_was_meant():
    with pytest.raises(ValueError, match='Did you mean "Tenant"'):
        Job.objects.in_scope(tenant="acme")


def test_jobs_keep_their_tenant_however_they_are_enqueued():
    with tenant("acme"):
        enqueue_many([echo.prepare(1), echo.prepare(2)])
        batch([echo.prepare(3)], then=echo.prepare(4)).enqueue()
    run_jobs()
    assert Job.objects.in_scope(Tenant="acme").exclude(scope_hash=None).count() == 4


def test_a_records_events_keep_their_order_with_and_without_a_tenant():
    deal, stages = Deal.objects.create(), []
    for stage, name in enumerate(["acme", None, "acme", "bolt"], 1):
        with tenant(name):
            Deal.objects.filter(pk=deal.pk).update(stage=stage)
    while running := start():
        stages.append([row.args[0].data["stage"] for row in running])
        end(running)
    assert stages == [[1], [2], [3], [4]]


def test_events_that_wait_through_an_upgrade_stay_ahead_of_new_ones(monkeypatch):
    deal, stages = Deal.objects.create(), []

    def write(stage):
        with tenant("acme"):
            Deal.objects.filter(pk=deal.pk).update(stage=stage)

    with monkeypatch.context() as version_1:
        version_1.setattr(scopes, "of_record", lambda scope, model, using: scope)
        write(1)
        write(2)
    running = start()
    Job.objects.update(scope_hash=None)
    old_key = Job.objects.earliest("id").key_hash
    call_command("migrate", verbosity=0)
    write(3)
    assert not start()
    assert len({old_key, *Job.objects.values_list("key_hash", flat=True)}) == 2
    while running:
        stages.append([row.args[0].data["stage"] for row in running])
        end(running)
        running = start()
    assert stages == [[1], [2], [3]]


@pytest.mark.parametrize("have_failed", [False, True])
def test_the_tenants_keys_of_one_record_become_one_with_one_holder(monkeypatch, later, have_failed):
    deal, stages, out = Deal.objects.create(), [], StringIO()
    with monkeypatch.context() as version_1:
        version_1.setattr(scopes, "of_record", lambda scope, model, using: scope)
        for stage, name in enumerate(["acme", "acme", "bolt", "acme", "cork"], 1):
            with tenant(name):
                Deal.objects.filter(pk=deal.pk).update(stage=stage)
    end(start(), ERROR if have_failed else UNSTARTED)
    Job.objects.update(scope_hash=None)
    call_command("migrate", stdout=out)
    later(3600)
    while running := start():
        stages.append([row.args[0].data["stage"] for row in running])
        end(running)
    assert stages == [[1], [2], [3], [4], [5]]
    assert "new key: 5" in out.getvalue()


def test_updates_merge_only_within_one_tenant():
    article = Article.objects.create()
    run_jobs()
    for views, name in enumerate(["acme", "acme", None], 1):
        with tenant(name):
            Article.objects.filter(pk=article.pk).update(views=views)
    run_jobs()
    assert jobs.ran[1:] == [("update", {"views": (0, 2)}), ("update", {"views": (2, 3)})]
