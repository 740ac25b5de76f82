import json
import threading

import pytest
from asgiref.sync import async_to_sync
from django.apps import apps
from django.core.exceptions import ImproperlyConfigured
from django.core.management import call_command
from django.db import connection, migrations, transaction
from django.db.migrations.state import ProjectState

from django_jobs import Events, On, suppress_events, watch
from django_jobs.events import spool
from django_jobs.models import Job
from django_jobs.testing import run_jobs
from tests.apps.events import jobs
from tests.apps.events.models import NOTE, Cafe, Label, Lead, Place, Plain
from tests.apps.keys import jobs as keys

pytestmark = pytest.mark.django_db


def refuse(event):
    raise KeyError("refused")


def test_fields_and_when_narrow_a_handler(log):
    watch(Plain, update=On(jobs.note, fields=["n"], when=lambda event: event.data["n"] > 1))
    Plain.objects.create()
    Plain.objects.update(n=1)
    Plain.objects.update(n=2, name="a")
    Plain.objects.update(n=2, name="b")
    assert log.one().changes == {"name": ("", "a"), "n": (1, 2)}


def test_auto_now_counts_where_it_is_named(log):
    watch(Plain, update=[jobs.note, On(jobs.other, fields=["touched"])])
    Plain.objects.create().save()
    assert Job.objects.get().name == jobs.other.name
    assert list(log.one().changes) == ["touched"]


def test_watch_takes_a_label_and_counts_a_repeated_call_once(log):
    for _ in range(2):
        watch("events.Plain", create=[NOTE])
    Plain.objects.create()
    assert log.one().model is Plain


def test_a_declaration_may_be_assigned_to_a_finished_class(log, monkeypatch):
    Plain.objects.create()
    monkeypatch.setattr(Plain, "hooks", Events(create=NOTE), raising=False)
    Plain.objects.create()
    assert log.one().model is Plain


def test_a_broken_declaration_stops_the_write_even_if_checks_never_ran():
    watch(Plain, create="tests.apps.events.jobs.nope")
    with pytest.raises(ImproperlyConfigured, match=r"events\.Plain"), transaction.atomic():
        Plain.objects.create()


def test_inline_handlers_see_the_whole_write_done(monkeypatch):
    monkeypatch.setattr(spool, "PAGE_SIZE", 2)
    left = []
    count = On(lambda event: left.append(Plain.objects.filter(n=0).count()), inline=True)
    watch(Plain, update=count)
    Plain.objects.bulk_create(Plain() for _ in range(5))
    Plain.objects.update(n=1)
    assert left == [0] * 5


@pytest.mark.parametrize("failing", [On(refuse, inline=True), On(jobs.note, when=refuse)])
def test_a_handlers_error_undoes_the_write_and_no_more(log, failing):
    cafe, place = Cafe.objects.create(), Place.objects.create()
    log.take()
    watch(Place, create=failing, update=failing, delete=failing)
    cafe.name = place.name = "changed"
    writes = [
        *(Place.objects.create, Cafe.objects.create, place.save, cafe.save),
        *(place.delete, cafe.delete, Place.objects.all().delete),
        lambda: Place.objects.update(name="changed"),
        lambda: Place.objects.bulk_update([place], ["name"]),
        lambda: Place.objects.bulk_create([Place(), Place(pk=900_000)]),
    ]
    for write in writes:
        with pytest.raises(KeyError, match="refused"):
            write()
        assert dict(Place.objects.values_list()) == {cafe.pk: "", place.pk: ""}
    assert log.take() == []


@pytest.mark.django_db(transaction=True)
def test_an_inline_error_undoes_the_write_under_autocommit():
    watch(Plain, create=[jobs.note, On(refuse, inline=True)])
    with pytest.raises(KeyError):
        Plain.objects.create()
    assert (Plain.objects.count(), Job.objects.count()) == (0, 0)


def test_an_inline_loop_is_stopped_and_undone():
    watch(Plain, update=On(jobs.bump, inline=True))
    Plain.objects.create()
    with pytest.raises(RecursionError, match=r"25 hops: \S+bump -> \S+bump"):
        Plain.objects.update(n=1)
    assert Plain.objects.get().n == 0


def test_a_loop_of_jobs_keeps_its_writes_and_ends_in_a_failed_job():
    watch(Plain, update=jobs.bump)
    Plain.objects.create()
    Plain.objects.update(n=1)
    run_jobs(raise_errors=False)
    assert Plain.objects.get().n == 26
    assert "bump -> " in Job.objects.get(state="failed").last_error


def test_suppress_events_silences_all_or_the_named_handlers():
    seen = []
    watch(Plain, create=[jobs.note, jobs.other, On(seen.append, inline=True)])
    with suppress_events(NOTE):
        with suppress_events():
            Plain.objects.create()
        with suppress_events(seen.append):
            Plain.objects.create()
    assert ([row.name for row in Job.objects.all()], seen) == ([jobs.other.name], [])
    Plain.objects.create()
    assert (Job.objects.count(), len(seen)) == (3, 1)


def test_suppress_events_does_not_reach_a_job_that_runs_inside_it(log):
    keys.plans["writes"] = [Lead.objects.create]
    keys.plain.enqueue("writes")
    log.take()
    with suppress_events():
        run_jobs()
    assert log.one().action == "create"


def test_suppress_events_decorates_plain_and_async_functions(log):
    @suppress_events()
    async def write():
        await Lead.objects.acreate()

    async_to_sync(write)()
    suppress_events()(Lead.objects.create)()
    assert (Lead.objects.count(), log.take()) == (2, [])


@pytest.mark.django_db(transaction=True)
def test_suppress_events_leaves_other_threads_alone(log):
    def write():
        Lead.objects.create()
        connection.close()

    thread = threading.Thread(target=write)
    with suppress_events():
        thread.start()
        thread.join()
    assert log.one().action == "create"


def test_suppress_events_refuses_what_is_no_handler():
    with pytest.raises(TypeError, match="takes handlers"), suppress_events(Lead):
        pass
    with pytest.raises(ImproperlyConfigured, match="Did you mean"), suppress_events(NOTE + "s"):
        pass


def test_fixtures_fire_nothing(log, tmp_path):
    fields = {"labels": [Label.objects.create().pk], "touched": "2030-01-01T00:00:00Z"}
    path = tmp_path / "leads.json"
    path.write_text(json.dumps([{"model": "events.lead", "pk": 1, "fields": fields}]))
    call_command("loaddata", path, verbosity=0)
    assert (Lead.objects.get().labels.count(), log.take()) == (1, [])


@pytest.mark.django_db(transaction=True)
def test_data_migrations_fire_nothing_even_with_the_real_model(log):
    def fill(historical, editor):
        historical.get_model("events", "Lead").objects.create()
        Lead.objects.create()

    migration = migrations.Migration("0001_fill", "events")
    migration.operations = [migrations.RunPython(fill)]
    state = ProjectState.from_apps(apps)
    with connection.schema_editor() as editor:
        migration.apply(state, editor)
    assert (Lead.objects.count(), log.take()) == (2, [])


@pytest.mark.django_db(databases="__all__", transaction=True)
def test_a_write_to_another_database_enqueues_after_its_commit(log):
    with transaction.atomic(using="other"):
        Lead.objects.using("other").create(name="kept")
        with pytest.raises(KeyError), transaction.atomic(using="other"):
            Lead.objects.using("other").update(name="lost")
            raise KeyError
        assert log.take() == []
    assert log.one().instance.name == "kept"


@pytest.mark.django_db(databases="__all__", transaction=True)
def test_nothing_is_read_from_a_replica(settings):
    settings.DATABASE_ROUTERS = ["tests.support.routers.LaggingReplica"]
    lead = Lead.objects.create()
    lead.n = 1
    lead.save()
    Lead.objects.update(n=2)
    Lead.objects.bulk_create([Lead()], ignore_conflicts=True)
    Lead.objects.all().delete()
    assert Job.objects.using("default").count() == 6


def test_suppress_events_without_its_brackets_is_an_error():
    @suppress_events
    def load(path):
        pass

    with pytest.raises(TypeError, match=r"@suppress_events\(\)"):
        load("leads.csv")
