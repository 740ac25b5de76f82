"""Sets up both SDKs as a project would, writing all that they send to files in $OBSERVED."""

import json
import os
import sys
from contextlib import contextmanager
from pathlib import Path

import sentry_sdk
from django.apps import AppConfig
from django.db.backends.signals import connection_created
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor, SpanExporter, SpanExportResult
from sentry_sdk.integrations.django import DjangoIntegration
from sentry_sdk.integrations.logging import LoggingIntegration


def write(kind, data):
    with Path(os.environ["OBSERVED"], f"{kind}.{os.getpid()}.jsonl").open("a") as file:
        file.write(json.dumps(data) + "\n")


class Transport(sentry_sdk.Transport):
    def capture_envelope(self, envelope):
        for item in envelope.items:
            write("sentry", {"type": item.type, "body": json.loads(item.get_bytes())})


class Exporter(SpanExporter):
    def export(self, spans):
        for span in spans:
            write("opentelemetry", json.loads(span.to_json()))
        return SpanExportResult.SUCCESS


def before_send(event, hint):
    event.setdefault("tags", {})["checked"] = "yes"
    return event


def traced_query(execute, sql, *rest):
    with trace.get_tracer("database").start_as_current_span("query", attributes={"sql": sql}):
        return execute(sql, *rest)


def instrument(connection, **kwargs):
    """As OpenTelemetry's instrumentation of a database driver does."""
    if "runworker" in sys.argv and traced_query not in connection.execute_wrappers:
        connection.execute_wrappers.append(traced_query)


class Starts:
    def on_start(self):
        write("starts", os.getpid())

    @contextmanager
    def around(self, job):
        write("attempts", os.getpid())
        yield


class Observed(AppConfig):
    name = "tests.contrib.observed"

    def ready(self):
        sentry_sdk.init(
            "http://public@localhost/1",
            transport=Transport,
            before_send=before_send,
            traces_sample_rate=1,
            auto_enabling_integrations=False,
            # The setting under which each of our warnings would be an event of its own.
            integrations=[DjangoIntegration(), LoggingIntegration(event_level="WARNING")],
        )
        provider = TracerProvider()
        provider.add_span_processor(SimpleSpanProcessor(Exporter()))
        trace.set_tracer_provider(provider)
        connection_created.connect(instrument)
