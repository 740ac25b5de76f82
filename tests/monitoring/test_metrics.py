import pytest
from django.contrib.auth.models import Permission, User
from django.core.management import CommandError
from prometheus_client.parser import text_string_to_metric_families

from django_jobs.db import clock
from django_jobs.models import Job
from django_jobs.scheduler.maintenance import MaintenanceService
from django_jobs.testing import run_jobs
from django_jobs.views import metrics
from tests.apps.ops.helpers import jobs, jobs_json, make, make_worker
from tests.apps.ops.jobs import greet

pytestmark = [pytest.mark.django_db, pytest.mark.urls("tests.monitoring.urls")]


@pytest.fixture(autouse=True)
def some_jobs(db):
    make(age=100), make(), make(queue="mail", age=7), make("failed", "gone")
    make_worker(queues="default")


def parse(text):
    samples = (s for family in text_string_to_metric_families(text) for s in family.samples)
    return {(s.name.removeprefix("django_jobs_"), *s.labels.values()): s.value for s in samples}


def test_the_command_prints_what_prometheus_reads():
    values = parse(jobs("metrics"))
    assert values["jobs", "default", "queued"] == 2
    assert values["jobs", "default", "failed"] == 0
    assert values["jobs", "gone", "failed"] == 1
    assert 100 <= values["oldest_wait_seconds", "default"] < 130
    assert (values["queue_served", "default"], values["queue_served", "mail"]) == (1, 0)
    assert {"name": "django_jobs_workers", "labels": {}, "value": 1} in jobs_json("metrics")


@pytest.mark.once
@pytest.mark.parametrize(
    ("path", "header", "status"),
    [
        ("/closed", "", 403),
        ("/closed", "Bearer None", 403),
        ("/blank", "Bearer ", 403),
        ("/metrics", "", 403),
        ("/metrics", "Bearer sésame", 403),
        ("/metrics", "bearer  open-sesame", 200),
    ],
)
def test_the_view_is_closed_without_the_token(client, settings, path, header, status):
    settings.MIDDLEWARE = [
        *settings.MIDDLEWARE,
        "django.contrib.auth.middleware.LoginRequiredMiddleware",
    ]
    response = client.get(path, headers={"Authorization": header})
    assert response.status_code == status
    assert (b"django_jobs_workers 1.0" in response.content) == (status == 200)


@pytest.mark.once
def test_staff_need_the_permission(client):
    user = User.objects.create(username="ada", is_staff=True)
    client.force_login(user)
    assert client.get("/closed").status_code == 403
    user.user_permissions.add(Permission.objects.get(codename="view_job"))
    assert parse(client.get("/closed").text)["jobs", "mail", "queued"] == 1


@pytest.mark.once
def test_a_user_model_without_staff_is_refused(rf):
    request = rf.get("/")
    request.user = object()
    assert metrics(request).status_code == 403


@pytest.mark.once
def test_cloudwatch_gets_failures_depth_and_wait(sqs_server):
    def published(metric, queue=None):
        (point,) = sqs_server.client("cloudwatch").get_metric_statistics(
            Namespace="Shop/Jobs",
            MetricName=metric,
            Dimensions=[{"Name": "Queue", "Value": queue}] if queue else [],
            StartTime=clock.after(-600),
            EndTime=clock.after(600),
            Period=3600,
            Statistics=["Maximum"],
        )["Datapoints"]
        return point["Maximum"]

    assert "Published" in jobs("metrics", "--cloudwatch", "Shop/Jobs")
    assert (published("QueueDepth"), published("QueueDepth", "default")) == (3, 2)
    assert (published("FailedJobs", "gone"), published("FailedJobs", "mail")) == (1, 0)
    assert 7 <= published("OldestWait", "mail") < 100 <= published("OldestWait")
    with pytest.raises(CommandError, match="Namespace"):
        jobs("metrics", "--cloudwatch", " ")


def test_attempts_and_their_times_outlast_jobs_and_roll_ups(settings):
    def figures():
        values = parse(jobs("metrics"))
        return {key: value for key, value in values.items() if greet.name in key}

    greet.enqueue("ada")
    run_jobs(raise_errors=False)
    before = figures()
    Job.objects.all().delete()
    MaintenanceService().run_round()

    assert figures() == before
    for outcome, count in {"done": 0, "retried": 1, "failed": 1}.items():
        assert before["attempts_total", greet.name, outcome, "default"] == count
    for name in ("run_seconds", "wait_seconds"):
        assert before[f"{name}_count", greet.name, "default"] == 2
        assert before[f"{name}_bucket", "600.0", greet.name, "default"] == 2
        assert before[f"{name}_sum", greet.name, "default"] > 0
