import json
from collections import Counter

import pytest

pytestmark = pytest.mark.once

PREFIX = "tests.contrib.observed.jobs."


@pytest.fixture
def events(observed):
    sent = [item["body"] for item in observed("sentry") if item["type"] == "event"]
    return [event for event in sent if event.get("message") != "Enqueued."]


@pytest.fixture
def errors(events):
    return {short(e["transaction"]): e for e in events if e["level"] == "error"}


@pytest.fixture
def attempts(observed):
    """The name, trace and success of each attempt's span, from either SDK."""
    found = []
    for item in observed("sentry"):
        if item["type"] == "transaction":
            context = item["body"]["contexts"]["trace"]
            found.append({**context, "name": item["body"]["transaction"]})
        elif item["type"] == "span":
            found += item["body"]["items"]
    named = [span for span in found if span["name"].startswith("tests.")]
    return [(short(span["name"]), span["trace_id"], span["status"] == "ok") for span in named]


def short(name):
    return name.rpartition(".")[2]


def test_a_job_that_fails_for_good_is_one_event_and_a_retry_is_none(events):
    assert Counter((short(event.get("transaction", "")), event["level"]) for event in events) == {
        **{(name, "error"): 1 for name in ("fails", "crashes", "times_out", "is_lost")},
        ("unreadable", "error"): 1,
        ("behind_breaker", "error"): 1,
        ("leaks", "error"): 1,
        ("leaks", "warning"): 2,
    }


def test_an_event_is_named_and_tagged_after_its_job(errors):
    for name, attempt in (("fails", 3), ("crashes", 2)):
        tags = errors[name]["tags"]
        assert (tags["job_name"], tags["queue"]) == (PREFIX + name, "default")
        assert int(tags["attempt"]) == attempt and int(tags["job_id"])


def test_an_event_says_what_happened(errors):
    raised = {name: event["exception"]["values"][-1] for name, event in errors.items()}
    assert (raised["fails"]["type"], raised["fails"]["value"]) == ("ValueError", "cannot pay 12")
    assert raised["fails"]["stacktrace"]["frames"][-1]["vars"] == {"amount": "12"}
    assert raised["behind_breaker"]["type"] == "ConnectionError"
    assert raised["behind_breaker"]["stacktrace"]["frames"][-1]["function"] == "behind_breaker"
    assert "7" in raised["crashes"]["value"]
    assert "timeout" in raised["times_out"]["value"].lower().replace("timed out", "timeout")


def test_nothing_of_one_attempt_shows_on_another(errors):
    event = errors["fails"]
    assert "left" not in event["tags"] and not event.get("user")
    assert [crumb["message"] for crumb in event["breadcrumbs"]["values"]] == ["Attempt 3."]


def test_events_and_spans_are_in_the_trace_of_the_request(observed, errors, attempts):
    [request] = observed("request")
    del errors["unreadable"]
    traces = {event["contexts"]["trace"]["trace_id"] for event in errors.values()}
    assert traces == {trace for _, trace, _ in attempts} == {request["trace_id"]}
    assert {"welcome", "hook", "callback", "child"} <= {name for name, _, _ in attempts}


def test_a_snooze_or_a_wait_is_no_error_and_a_timeout_is_one(attempts):
    failed = {name for name, _, is_ok in attempts if not is_ok}
    assert {"snoozes", "workflow"} <= {name for name, _, _ in attempts} - failed
    assert {"fails", "times_out"} <= failed


def test_no_secret_is_in_anything_that_is_sent(observed, errors):
    [request] = observed("request")
    assert errors["leaks"]["exception"]["values"][-1]["value"] == "******** is wrong"
    sent = json.dumps(observed("sentry"))
    assert "GET /hooks/********" in sent and request["password"][:-1] not in sent


def test_the_projects_own_callbacks_still_decide(errors):
    assert all(event["tags"]["checked"] == "yes" for event in errors.values())


def test_the_workers_own_queries_are_not_traced(observed):
    batches = [item["body"]["items"] for item in observed("sentry") if item["type"] == "span"]
    roots = [span["name"] for spans in batches for span in spans if span["is_segment"]]
    assert [name for name in roots if "django_jobs_pausedqueue" in name and "SELECT" in name] == []
