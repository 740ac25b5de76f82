import re
from datetime import UTC, datetime, timedelta

import pytest
from django.contrib import admin
from django.contrib.admin.widgets import RelatedFieldWidgetWrapper
from django.core.management import call_command
from django.db import connection
from django.forms import Select

from django_jobs import batch
from django_jobs.db import clock
from django_jobs.models import Attempt, Job, Statistic, Step, Worker
from django_jobs.testing import run_jobs
from django_jobs.utils.durations import spell
from tests.admin.support import (
    BATCHES,
    FAILURES,
    JOBS,
    OVERVIEW,
    PAGES,
    page_of,
    states,
    stored,
)
from tests.apps.backoffice import jobs
from tests.apps.backoffice.models import Customer

EVENT = '[[{"$":"event","v":%s}],{}]'
GARBAGE = [
    {"payload": "not json", "result_json": "{"},
    {"payload": "[" * 5000, "result_json": "[" * 900 + "]" * 900},
    {"payload": f"[[{'[' * 900}{']' * 900}],{{}}]"},
    {"payload": '[[{"$":"int","v":"%s"}],{}]' % ("f" * 9000)},
    {"payload": '[["\\ud800\\u0000"],{"$":"dict","v":[[1,2]]}]', "result_json": '"\\ud800"'},
    {"payload": '[[{"$":"record","v":[null,{},7]}],{}]'},
    {"payload": '[[{"$":"record","v":["backoffice.customer","\\ud800","x"]}],{}]'},
    {"payload": '[[{"$":"record","v":["a.b.c",1,"default"]}],{}]'},
    {"payload": EVENT % "[1,2,3,4,5,[],6]"},
    {"payload": EVENT % '["update","no.model",null,{},{"\\ud800":1,"b":[1,2]},[[]],""]'},
    {"name": "os.system", "queue_name": "", "state": "lost", "attempts": -1},
    {"name": "", "progress_done": 5, "progress_total": 0, "finished_at": None},
    {"state": "running", "worker_id": 404, "batch_id": 404, "chain_id": 404, "merged_into_id": 404},
    {"state": "blocked", "stage": 99, "chain_id": 1, "chain_index": -5},
]


def beat(seconds_ago, **columns):
    moments = {"started_at": clock.after(-600), "heartbeat_at": clock.after(-seconds_ago)}
    return Worker.objects.create(**{"name": "host:1"} | moments | columns)


def everywhere(client):
    """The text of every page that shows a job."""
    urls = [*PAGES, *(f"{JOBS}?{query}" for query in ("q=a", "state=failed", "state=running"))]
    for url in urls + [f"{JOBS}{pk}/change/" for pk in Job.objects.values_list("pk", flat=True)]:
        response = client.get(url)
        assert response.status_code == 200, url
        yield response.text


def test_dead_workers_come_first(admin_client):
    (job,) = stored()
    beat(seconds_ago=60)

    for url in (*PAGES, page_of(job)):
        page = admin_client.get(url).text.partition('id="dj-page"')[2]
        assert re.search("<strong>(.*?)</strong>", page)[1] == "No worker is alive."
    assert ">Dead<" in admin_client.get(OVERVIEW).text


def test_a_live_worker_shows_its_jobs(admin_client):
    worker = beat(seconds_ago=1, queue_names="default")
    (job,) = stored(state="running", worker=worker, progress_done=3, progress_total=1200)
    stored(state="queued", queue_name="forgotten")

    text = admin_client.get(OVERVIEW).text

    assert page_of(job) in text
    assert "3 / 1,200" in text
    assert "No worker serves the queue &quot;forgotten&quot;" in text


@pytest.mark.parametrize(("span", "bars"), [("hour", 60), ("day", 24), ("month", 30), ("x", 60)])
def test_charts_draw_the_statistics(admin_client, span, bars):
    for period in (60, 3600):
        start = clock.read(float((clock.timestamp() // period - 1) * period))
        figures = {"done": 2000, "failed": 1, "run_total": 4002, "run_max": 9}
        Statistic.objects.create(period=period, start=start, name="a.slow", **figures)

    response = admin_client.get(OVERVIEW, {"span": span})

    heights = [bar["height"] for bar in response.context["charts"]["done"]["bars"]]
    assert sorted(heights) == [0] * (bars - 1) + [100]
    assert "<b>2,000</b>" in response.text
    assert "?name=a.slow" in response.text


def test_garbage_rows_break_no_page(admin_client):
    for columns in GARBAGE:
        stored(**columns)
        if "payload" in columns:
            stored(**columns, name="gone.job", cause=str(len(columns["payload"])))

    assert "Its arguments cannot be read." in "".join(everywhere(admin_client))


@pytest.mark.parametrize("state", ["scheduled", "queued", "failed"])
def test_a_value_that_python_cannot_hold_breaks_no_page(admin_client, db_name, state):
    job, _ = stored(2, state)
    change = {
        "postgresql": "run_after = 'infinity', finished_at = '-infinity'",
        "sqlite": "run_after = '2030-13-45 00:00', finished_at = 'soon', priority_rank = 'high'",
    }.get(db_name, "run_after = '9999-12-31 23:59:59'")
    with connection.cursor() as cursor:
        cursor.execute(f"UPDATE django_jobs_job SET {change} WHERE id = {job.pk}")

    assert page_of(job) in "".join(everywhere(admin_client))
    assert admin_client.get(f"{JOBS}{job.pk}/history/").status_code == 200


def test_markup_stays_text(admin_client):
    evil = '"><script>\x1b[31m'
    jobs.refuse.enqueue(evil)
    Customer.objects.create(name=evil)
    Customer.objects.update(options={evil: evil})
    batch([jobs.echo.prepare({evil: evil})], name=evil).enqueue()
    run_jobs(raise_errors=False)
    (job,) = stored(name=evil, queue_name=evil, cause=evil, last_error=evil)
    stored(state="running", name=evil, worker=beat(1, name=evil, queue_names=evil))
    now = clock.now()
    Step.objects.create(job=job, name=evil, result_json="1", finished_at=now)
    texts = dict.fromkeys(["worker_name", "error", "traceback"], evil)
    Attempt.objects.create(job=job, number=1, started_at=now, finished_at=now, **texts)
    filtered = admin_client.get(JOBS, dict.fromkeys(["q", "name", "cause"], evil)).text

    pages = "".join([*everywhere(admin_client), filtered])

    assert "&lt;script&gt;" in pages
    assert "<script>" not in pages


@pytest.mark.parametrize("use_tz", [True, False])
def test_another_locale_changes_no_id_and_no_moment(admin_client, settings, use_tz):
    settings.USE_TZ, settings.TIME_ZONE = use_tz, "Asia/Tokyo"
    settings.USE_THOUSAND_SEPARATOR, settings.LANGUAGE_CODE = True, "de"
    (job,) = stored(id=1234567, enqueued_at=clock.read(0.0))

    text = "".join(everywhere(admin_client))

    assert "1.234.567" not in text
    assert f'value="{job.pk}"' in text
    assert "1970-01-01 09:00:00 JST" in text


def test_counts_are_written_as_the_language_does(admin_client, settings):
    settings.LANGUAGE_CODE = "de"
    stored(1001, failure_hash=1)

    for url in (OVERVIEW, JOBS, FAILURES):
        text = admin_client.get(url).text
        assert ">1.001<" in text
        assert "1,001" not in text


def test_a_run_across_a_clock_change_shows_its_true_length(admin_client, settings):
    settings.USE_TZ, settings.TIME_ZONE = False, "Europe/Amsterdam"
    started = datetime(2026, 3, 29, 0, 59, 50, tzinfo=UTC)
    (job,) = stored(state="done", started_at=started, finished_at=started + timedelta(seconds=20))

    for url in (JOBS, page_of(job)):
        assert spell(20) in admin_client.get(url).text


def test_a_form_with_a_foreign_key_to_a_batch_links_to_its_jobs(admin_client):
    made = batch([jobs.echo.prepare()]).enqueue()
    relation = Job._meta.get_field("batch").remote_field
    widget = RelatedFieldWidgetWrapper(Select(), relation, admin.site, False, can_view_related=True)

    assert f"{BATCHES}__fk__/change/" in widget.render("batch", made.pk)
    assert admin_client.get(f"{BATCHES}{made.pk}/change/").url == f"{JOBS}?batch={made.pk}"


def test_unregistering_the_job_hides_every_page(admin_client, monkeypatch):
    assert OVERVIEW in admin_client.get("/admin/").text
    monkeypatch.delitem(admin.site._registry, Job)

    assert "/django_jobs/" not in admin_client.get("/admin/").text
    assert admin_client.get(OVERVIEW).status_code == 403


def test_a_record_shows_its_own_jobs_to_those_who_may_see_them(staff):
    ada, bob = Customer.objects.create(name="Ada"), Customer.objects.create(name="Bob")
    job, _ = jobs.bill.enqueue(ada), jobs.bill.enqueue(bob)
    run_jobs(raise_errors=False)
    url = f"/admin/backoffice/customer/{ada.pk}/change/"

    assert "no VAT number" not in staff("change_customer").get(url).text
    client = staff("change_customer", "add_customer", "view_job", "retry_job")
    assert client.get("/admin/backoffice/customer/add/").status_code == 200
    text = client.get(url).text
    assert "Ada has no VAT number" in text
    assert "Bob has no VAT number" not in text
    assert 'name="vat_number"' in text

    target = re.search(r'action="([^"]*next=[^"]*)"', text)[1]
    assert client.post(target, {"action": "retry", "id": job.pk}).url == url
    assert states() == ["queued", "failed"]


@pytest.mark.urls("tests.admin.support")
def test_a_custom_site_links_only_to_itself(admin_client):
    customer = Customer.objects.create(name="Ada")
    job = jobs.bill.enqueue(customer)
    run_jobs(raise_errors=False)

    for url in (*PAGES, page_of(job), f"/admin/backoffice/customer/{customer.pk}/change/"):
        text = admin_client.get(url.replace("/admin/", "/ops/")).text
        assert '"/ops/django_jobs/job/' in text
        assert '"/admin/' not in text


@pytest.mark.django_db(databases="__all__", transaction=True)
def test_the_queue_may_live_in_another_database(admin_client, settings):
    settings.DATABASE_ROUTERS = ["tests.support.routers.QueueOnOther"]
    (job,) = stored()

    assert page_of(job) in "".join(everywhere(admin_client))
    admin_client.post(f"{FAILURES}?name={job.name}", {"action": "retry"})
    assert states() == ["queued"]


@pytest.mark.once
def test_our_files_carry_the_nonce(admin_client, settings):
    settings.MIDDLEWARE = [
        *settings.MIDDLEWARE,
        "django.middleware.csp.ContentSecurityPolicyMiddleware",
    ]
    settings.SECURE_CSP = {"default-src": ["<CSP_NONCE_SENTINEL>"]}
    (engine,) = settings.TEMPLATES
    processors = [
        *engine["OPTIONS"]["context_processors"],
        "django.template.context_processors.csp",
    ]
    settings.TEMPLATES = [engine | {"OPTIONS": {"context_processors": processors}}]

    response = admin_client.get(OVERVIEW)

    nonce = re.search("nonce-([^']+)", response["Content-Security-Policy"])[1]
    assert re.findall(r'django_jobs/admin\.\w+"[^>]* nonce="(.*?)"', response.text) == [nonce] * 2


@pytest.mark.once
def test_the_menu_entries_need_no_migration(db):
    call_command("makemigrations", "django_jobs", check=True, dry_run=True, verbosity=0)
