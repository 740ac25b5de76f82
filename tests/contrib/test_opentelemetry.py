import json

import pytest

pytestmark = pytest.mark.once

PREFIX = "tests.contrib.observed.jobs."


@pytest.fixture
def spans(observed):
    ours = [span for span in observed("opentelemetry") if span["name"] != "query"]
    return sorted(ours, key=lambda span: span["end_time"])


def named(spans, operation, name):
    return [span for span in spans if span["name"] == f"{operation} {PREFIX}{name}"]


def statuses(spans, name):
    return [span["status"]["status_code"] for span in named(spans, "process", name)]


def test_every_span_is_in_the_trace_of_the_request(spans):
    [request] = [span for span in spans if span["name"] == "request"]
    strays = [s for s in spans if s["context"]["trace_id"] != request["context"]["trace_id"]]
    assert strays == named(spans, "process", "unreadable")
    ran = {span["name"].rpartition(".")[2] for span in spans if span["kind"] == "SpanKind.CONSUMER"}
    assert {"welcome", "link", "member", "hook", "callback", "child"} <= ran


def test_each_attempt_is_a_linked_child_of_the_one_producer_span(spans):
    [producer], attempts = named(spans, "send", "fails"), named(spans, "process", "fails")
    assert producer["kind"] == "SpanKind.PRODUCER"
    assert [span["parent_id"] for span in attempts] == [producer["context"]["span_id"]] * 3
    assert [link["context"] for link in attempts[0]["links"]] == [producer["context"]]
    assert (
        attempts[2]["attributes"].items()
        >= {
            "messaging.system": "django_jobs",
            "messaging.operation.type": "process",
            "messaging.destination.name": "default",
            "messaging.message.retry.count": 2,
            "error.type": "ValueError",
        }.items()
    )


def test_a_child_descends_from_its_workflow_which_resumes_in_place(spans):
    first, resumed = named(spans, "process", "workflow")
    [child] = named(spans, "send", "child")
    assert child["parent_id"] == first["context"]["span_id"]
    assert resumed["parent_id"] == first["parent_id"]


def test_a_snooze_or_a_wait_is_no_error(spans):
    assert statuses(spans, "snoozes") + statuses(spans, "workflow") == ["UNSET"] * 3


def test_a_timeout_a_crash_and_a_lost_worker_are_errors(spans):
    assert statuses(spans, "recovers_from_a_timeout") == ["ERROR", "UNSET"]
    assert statuses(spans, "times_out") == statuses(spans, "is_lost") == ["ERROR"]
    assert statuses(spans, "crashes") == statuses(spans, "behind_breaker") == ["ERROR", "ERROR"]


def test_no_secret_is_in_a_span(observed, spans):
    [request] = observed("request")
    [span] = named(spans, "process", "leaks")
    assert span["status"]["description"] == "ValueError: ******** is wrong"
    assert request["password"] not in json.dumps(spans)


def test_the_workers_own_queries_are_not_traced(observed):
    queries = [span for span in observed("opentelemetry") if span["name"] == "query"]
    roots = [span["attributes"]["sql"] for span in queries if not span["parent_id"]]
    assert queries and [sql for sql in roots if "django_jobs_" in sql] == []
