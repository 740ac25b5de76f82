import json
from datetime import date
from decimal import Decimal

import pytest
from django.contrib import admin
from django.contrib.admin.models import LogEntry
from django.utils import translation
from playwright.sync_api import expect

from django_jobs import schedule
from django_jobs.admin.forms import JobCallForm
from django_jobs.api.access import Viewer
from django_jobs.models import Job, Schedule
from django_jobs.scheduler import controls
from django_jobs.scheduler.forms import TimesForm, write_when
from django_jobs.testing import run_jobs
from tests.admin.conftest import staff  # noqa: F401
from tests.admin.support import SCHEDULES
from tests.apps.keys.jobs import Tenant
from tests.apps.scheduled.jobs import league_table, needs, report, team_report
from tests.apps.scheduled.models import Team
from tests.scheduler.test_stored import copies, hourly

ADD, CHANGE, DELETE = (SCHEDULES + end for end in ("add/", "report/change/", "report/delete/"))
WEEKLY = {"name": "report", "job": report.name, "when": "Monday at 8am", "timezone": "asia/tokyo"}


@pytest.fixture
def viewer(rf, admin_user):
    request = rf.get("/")
    request.user = admin_user
    return Viewer(request, admin.site)


def as_shown(client, url):
    form = client.get(url).context["form"]
    return {field.name: field.value() or "" for field in form}


@pytest.mark.once
@pytest.mark.parametrize(
    ("typed", "clean"),
    [
        (" 8:05 ", "08:05"),
        ("every day at 2.30 p.m.", "14:30"),
        ("daily at noon", "12:00"),
        ("Mondays at 8", "Mon at 08:00"),
        ("8am on tues and Thursday", "Tue, Thu at 08:00"),
        ("weekdays 17:30", "Mon-Fri at 17:30"),
        ("Mon to Wed, 9:00", "Mon-Wed at 09:00"),
        ("15m", "every 15 minutes"),
        ("Every hour", "every hour"),
        ("1.5 h", "every 90 minutes"),
        ("Monthly", "@monthly"),
        ("each month", "@monthly"),
        ("Every day", "@daily"),
        ("every week", "@weekly"),
        ("24h", "every 24 hours"),
        ("Fridays at 8 o'clock", "Fri at 08:00"),
        ("monthly at 9:00", "0 9 1 * *"),
        ("On the 15th of each month, at 9", "0 9 15 * *"),
        ("5pm every month on the 2nd", "0 17 2 * *"),
        ("last day of the month 18:30", "30 18 l * *"),
        ("0  8 * * MON", "Mon at 08:00"),
        ("0 8 1 1 1", "0 8 1 1 1"),
        ("0 8 L jan,jul ?", "0 8 l jan,jul ?"),
        ("at 8", "08:00"),
        ("8am and 5pm", "0 8,17 * * *"),
        ("Weekdays at 17:30, 8:30 and 12:30", "30 8,12,17 * * mon-fri"),
        ("noon & 6 p.m. on the 1st of the month", "0 12,18 1 * *"),
        ("Sat. & Sun. at 9", "Sat, Sun at 09:00"),
    ],
)
def test_times_are_read_as_people_type_them(typed, clean):
    for text in (typed, clean):
        form = TimesForm({"when": text})
        assert form.is_valid(), form.errors
        assert write_when(Schedule(**form.times)) == clean


@pytest.mark.once
@pytest.mark.parametrize(
    "typed",
    [
        *("8", "monday", "25:00", "8:00 9:00", "mon-day 8:00", "0s", "*"),
        *("32nd of the month at 9", "first Monday of the month at 9", "monthly on Monday at 9"),
        *("1st and 15th of the month at 9", "monthly on 5", "bimonthly at 9", "2 monthly"),
        *("every 2 Mondays", "3 weekdays", "every 1h30", "every 1:30"),
        *("8am and 5:30pm", "2:00 and 5:00 pm", "8 and 5pm", "8am Monday and 5pm Friday"),
    ],
)
def test_unclear_times_are_refused(typed):
    assert list(TimesForm({"when": typed}).errors) == ["when"]


@pytest.mark.once
@pytest.mark.parametrize(
    ("typed", "days"),
    [("Sat-Sun 8:00", {"Sat", "Sun"}), ("fri-mon 8am", {"Fri", "Sat", "Sun", "Mon"})],
)
def test_a_range_of_days_may_pass_the_end_of_the_week(db, typed, days):
    form = TimesForm({"when": typed})
    assert form.is_valid() and {f"{moment:%a}" for moment in form.next_times()} == days


@pytest.mark.once
@pytest.mark.parametrize(
    ("job", "arguments", "says"),
    [
        (needs, "", "missing a required argument"),
        (needs, "[1, 2]", "too many"),
        (needs, '{"argumnet": 1}', 'mean "argument"'),
        (needs, "{argument: 1}", "not JSON"),
        (team_report, '{"team": 987654}', "no team with the id 987654"),
        (team_report, '{"team": {"$": "record"}}', "no team"),
        (team_report, '{"since": "soon"}', "valid date"),
        (team_report, '{"api_token": 5}', "double quotes"),
        (league_table, '{"teams": 5}', "Enter a list"),
        (league_table, '{"teams": [987654]}', "no team"),
        (league_table, '{"period": "year"}', "one of week, month"),
        (league_table, '{"prizes": {"first": "a car"}}', "Enter a number"),
    ],
)
def test_arguments_are_checked_against_the_signature(viewer, job, arguments, says):
    form = JobCallForm({"job": job.name, "arguments": arguments}, viewer=viewer)
    assert says in form.errors["arguments"][0]


def test_arguments_take_their_annotated_types_for_those_who_may_view_them(staff):  # noqa: F811
    team = Team.objects.create()
    data = WEEKLY | {"job": team_report.name, "arguments": f"[{team.pk}, “2027-05-01”]"}
    assert "You may not view any team" in staff("add_schedule").post(ADD, data).text
    staff("add_schedule", "view_team").post(ADD, data)
    assert controls.run_now("report").args == [team, date(2027, 5, 1)]


@pytest.mark.once
@pytest.mark.parametrize(("is_allowed", "rights"), [(False, ["view_team"]), (True, [])])
def test_a_model_admin_says_who_may_name_a_record(staff, monkeypatch, is_allowed, rights):  # noqa: F811
    class TeamAdmin(admin.ModelAdmin):
        def has_view_permission(self, request, obj=None):
            return is_allowed

    monkeypatch.setitem(admin.site._registry, Team, TeamAdmin(Team, admin.site))
    data = WEEKLY | {"job": team_report.name, "arguments": f"[{Team.objects.create().pk}]"}
    page = staff("add_schedule", *rights).post(ADD, data).text
    assert ("You may not view any team" not in page) is is_allowed
    assert Schedule.objects.stored().exists() is is_allowed


@pytest.mark.once
def test_values_inside_lists_and_dicts_take_their_types_too(viewer):
    team = Team.objects.create()
    typed = json.dumps([[team.pk], " Month", {"first": "9.50"}, 1])
    form = JobCallForm({"job": league_table.name, "arguments": typed}, viewer=viewer)
    assert form.is_valid(), form.errors
    assert form.call.enqueue().args == [[team], "month", {"first": Decimal("9.50")}, 1]


@pytest.mark.once
@pytest.mark.parametrize("typed", ["true", "1.5"])
def test_only_its_id_names_a_record(viewer, typed):
    Team.objects.create(pk=1)
    form = JobCallForm({"job": team_report.name, "arguments": typed}, viewer=viewer)
    assert "no team" in form.errors["arguments"][0]


def test_an_edited_value_keeps_its_stored_type_without_an_annotation(admin_client):
    first, second = Team.objects.create(), Team.objects.create()
    for old, shown, typed, new in (
        ([first], [first.pk], [first.pk, second.pk], [first, second]),
        (date(2027, 5, 1), "2027-05-01", "2027-06-01", date(2027, 6, 1)),
    ):
        hourly(job=needs.prepare(old))
        data = as_shown(admin_client, CHANGE)
        assert json.loads(data["arguments"]) == {"argument": shown}
        admin_client.post(CHANGE, data | {"arguments": json.dumps({"argument": typed})})
        assert controls.run_now("report").args == [new]


@pytest.mark.once
def test_commands_and_handlers_are_not_offered(admin_client):
    schedule("rates", command="refresh_rates", every=60)
    offered = dict(admin_client.get(ADD).context["form"].fields["job"].choices)
    assert offered[report.name] == f"{report.name}([kind])"
    assert offered.keys().isdisjoint({"rates", "tests.apps.backoffice.jobs.note"})


def test_the_next_five_times_are_shown_before_saving(time, admin_client):
    for page in (admin_client.get(ADD, WEEKLY), admin_client.post(ADD, WEEKLY | {"preview": ""})):
        assert page.context["next_times"][::4] == [
            "Mon 8 Mar 2027, 08:00 JST",
            "Mon 5 Apr 2027, 08:00 JST",
        ]
    assert not Schedule.objects.exists()


def test_each_step_needs_its_own_permission_and_is_logged(staff):  # noqa: F811
    steps = {"add": (ADD, WEEKLY), "change": (CHANGE, WEEKLY | {"when": "9:00"})}
    steps["delete"] = (DELETE, {"post": "yes"})
    seen = []
    for action, (url, data) in steps.items():
        others = [f"{other}_schedule" for other in {*steps, "view"} - {action}]
        assert staff(*others).post(url, data).status_code == 403
        client = staff(f"{action}_schedule")
        assert client.get(url).status_code == 200
        assert client.post(url, data, follow=True).status_code == 200
        seen.append([write_when(row) for row in Schedule.objects.stored()])
    assert seen == [["Mon at 08:00"], ["09:00"], []]
    assert [entry.action_flag for entry in LogEntry.objects.order_by("pk")] == [1, 2, 3]


def test_adding_never_replaces(admin_client):
    hourly()
    assert "Another schedule has this name" in admin_client.post(ADD, WEEKLY).text


def test_a_schedule_in_code_is_read_only(time, admin_client):
    schedule("report", report, every=60)
    controls.pause("report")
    for url in (CHANGE, DELETE):
        assert "is set in the code" in admin_client.post(url, WEEKLY, follow=True).text
    assert "reserved" in admin_client.post(ADD, WEEKLY).text
    assert Schedule.objects.get(name="report").job_name == ""


def test_changing_the_time_keeps_all_else_and_shows_no_secret(admin_client, settings):
    settings.DJANGO_JOBS = {"CONTEXTS": [Tenant]}
    team = Team.objects.create()
    with Tenant().restore("acme"), translation.override("nl"):
        hourly(job=team_report.using(priority=3).prepare(team, api_token="hunter2-xyz"))
    assert "hunter2" not in admin_client.get(CHANGE).text
    shown = as_shown(admin_client, CHANGE)
    assert admin_client.post(CHANGE, shown | {"when": "9:00"}).status_code == 302
    job = controls.run_now("report")
    run_jobs()
    assert (job.args, job.priority) == ([team], 3) and "hunter2-xyz" in job.payload
    assert Job.objects.about(team).get().result == [team.pk, "acme", "nl"]


def test_a_stored_record_is_shown_and_replaced_by_its_id(admin_client):
    first, second = Team.objects.create(), Team.objects.create()
    hourly(job=needs.prepare(first))
    shown = as_shown(admin_client, CHANGE)
    assert json.loads(shown["arguments"]) == {"argument": first.pk}
    admin_client.post(CHANGE, shown | {"arguments": json.dumps({"argument": second.pk})})
    assert controls.run_now("report").args == [second]


def test_the_list_is_paged_and_searched_in_a_few_queries(
    admin_client, django_assert_max_num_queries
):
    copies(120)
    with django_assert_max_num_queries(20):
        first = admin_client.get(SCHEDULES).context
    second = admin_client.get(SCHEDULES, {"after": first["next_after"]}).context
    assert len({each.name for each in first["stored"] + second["stored"]}) == 100
    found = admin_client.get(SCHEDULES, {"q": " R118"}).context["stored"]
    assert [each.name for each in found] == ["r118"]


@pytest.mark.once
@pytest.mark.urls("tests.admin.support")
def test_in_a_browser_on_a_phone(settings, live_server, admin_user, page):
    settings.MIDDLEWARE = [*settings.MIDDLEWARE, "tests.admin.support.strict_policy"]
    complaints = []
    page.on("console", lambda message: complaints.append(message.text))
    page.set_viewport_size({"width": 375, "height": 700})
    page.goto(live_server.url + ADD)
    page.get_by_label("Username").fill("admin")
    page.get_by_label("Password").fill("password")
    page.get_by_role("button", name="Log in").click()
    page.locator("#id_name").fill("Weekly report")
    page.locator("#id_job").select_option(report.name)
    page.get_by_label("When").fill("Mondays at 8")
    expect(page.locator("#dj-times li")).to_have_count(5)
    page.get_by_role("button", name="Save").dblclick()
    row = page.locator("tr", has_text="weekly-report")
    expect(row.get_by_text("08:00 UTC")).to_be_visible()

    for button, report_text in (("Run now", "Started"), ("Pause", "Paused"), ("Resume", "Resumed")):
        row.get_by_role("button", name=button).dblclick()
        page.get_by_text(f"{report_text} the schedule").wait_for()
        assert Schedule.objects.stored().get().paused is (button == "Pause")
    assert (Job.objects.count(), LogEntry.objects.count(), complaints) == (1, 4, [])
    assert page.evaluate("document.documentElement.scrollWidth") <= 375
