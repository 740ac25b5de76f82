from typing import Any

import django.db.models.deletion
from django.db import migrations, models

import django_jobs.models.fields


def leave_room_for_updates(apps: Any, schema_editor: Any) -> None:
    """A claim and an outcome each add an entry to the primary key, which would split full pages."""
    if schema_editor.connection.vendor == "postgresql":
        # A router may have kept the table out of this database without hearing of this step.
        schema_editor.execute("ALTER INDEX IF EXISTS django_jobs_job_pkey SET (fillfactor = 45)")


class Migration(migrations.Migration):
    initial = True

    dependencies = []

    operations = [
        migrations.CreateModel(
            name="AlertHold",
            fields=[
                ("key", models.CharField(max_length=64, primary_key=True, serialize=False)),
                ("until", django_jobs.models.fields.MomentField()),
            ],
            options={
                "abstract": False,
                "default_permissions": (),
                "base_manager_name": "objects",
            },
        ),
        migrations.CreateModel(
            name="Bookmark",
            fields=[
                ("name", models.CharField(max_length=20, primary_key=True, serialize=False)),
                ("reached", django_jobs.models.fields.MomentField()),
                ("stragglers", models.TextField(default="")),
                ("created_at", django_jobs.models.fields.MomentField()),
            ],
            options={
                "abstract": False,
                "default_permissions": (),
                "base_manager_name": "objects",
            },
        ),
        migrations.CreateModel(
            name="PausedQueue",
            fields=[
                (
                    "name",
                    models.CharField(
                        max_length=64, primary_key=True, serialize=False, verbose_name="name"
                    ),
                ),
            ],
            options={
                "verbose_name": "queue",
                "verbose_name_plural": "queues",
                "permissions": (("pause_queue", "Can pause and resume queue"),),
                "abstract": False,
                "default_permissions": (),
                "base_manager_name": "objects",
            },
        ),
        migrations.CreateModel(
            name="Receipt",
            fields=[
                (
                    "message_hash",
                    models.CharField(max_length=32, primary_key=True, serialize=False),
                ),
                ("received_at", django_jobs.models.fields.MomentField(db_index=True)),
            ],
            options={
                "abstract": False,
                "default_permissions": (),
                "base_manager_name": "objects",
            },
        ),
        migrations.CreateModel(
            name="Schedule",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("name", models.CharField(max_length=200, unique=True, verbose_name="name")),
                ("rule", models.CharField(default="", max_length=32)),
                ("next_run_at", django_jobs.models.fields.MomentField(verbose_name="next run")),
                ("paused", models.BooleanField(default=False, verbose_name="paused")),
                ("last_due_at", django_jobs.models.fields.MomentField(null=True)),
                (
                    "last_run_at",
                    django_jobs.models.fields.MomentField(null=True, verbose_name="last run"),
                ),
                ("last_job_id", models.BigIntegerField(null=True)),
                ("open_job_id", models.BigIntegerField(null=True)),
                ("outcome", models.CharField(default="", max_length=9, verbose_name="outcome")),
                ("error", models.CharField(default="", max_length=1000, verbose_name="error")),
                ("skipped", models.IntegerField(default=0, verbose_name="skipped")),
            ],
            options={
                "verbose_name": "schedule",
                "verbose_name_plural": "schedules",
                "permissions": (
                    ("run_schedule", "Can run schedule"),
                    ("pause_schedule", "Can pause and resume schedule"),
                ),
                "abstract": False,
                "default_permissions": ("view",),
                "base_manager_name": "objects",
            },
        ),
        migrations.CreateModel(
            name="Worker",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("name", models.CharField(max_length=255, verbose_name="name")),
                ("queue_names", models.TextField(default="", verbose_name="queues")),
                ("processes", models.IntegerField(default=1, verbose_name="processes")),
                ("threads", models.IntegerField(default=1, verbose_name="threads")),
                ("started_at", django_jobs.models.fields.MomentField(verbose_name="started at")),
                (
                    "heartbeat_at",
                    django_jobs.models.fields.MomentField(verbose_name="last heard from"),
                ),
                ("lost_at", django_jobs.models.fields.MomentField(null=True)),
                ("restart_requested", models.BooleanField(default=False)),
            ],
            options={
                "verbose_name": "worker",
                "verbose_name_plural": "workers",
                "abstract": False,
                "default_permissions": (),
                "base_manager_name": "objects",
            },
        ),
        migrations.CreateModel(
            name="Alert",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("job_id", models.BigIntegerField(null=True)),
                ("name", models.CharField(max_length=255)),
                ("cause", models.CharField(max_length=255)),
                ("error", models.CharField(max_length=1000)),
                ("attempts", models.IntegerField(default=0)),
                ("created_at", django_jobs.models.fields.MomentField()),
                ("sent_at", django_jobs.models.fields.MomentField(null=True)),
                ("signalled_at", django_jobs.models.fields.MomentField(null=True)),
            ],
            options={
                "abstract": False,
                "default_permissions": (),
                "base_manager_name": "objects",
                "indexes": [
                    models.Index(fields=["sent_at", "id"], name="djobs_alert_sent"),
                    models.Index(fields=["signalled_at", "id"], name="djobs_alert_signalled"),
                ],
            },
        ),
        migrations.CreateModel(
            name="Batch",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("name", models.CharField(default="", max_length=255, verbose_name="name")),
                (
                    "allow_failures",
                    models.BooleanField(default=False, verbose_name="allow failures"),
                ),
                ("total", models.IntegerField(default=0, verbose_name="total")),
                ("done", models.IntegerField(default=0, verbose_name="done")),
                ("failed", models.IntegerField(default=0, verbose_name="failed")),
                ("cancelled", models.IntegerField(default=0, verbose_name="cancelled")),
                ("is_stopped", models.BooleanField(default=False)),
                ("callbacks_json", models.TextField(default="{}")),
                ("created_at", django_jobs.models.fields.MomentField(verbose_name="created at")),
                (
                    "finished_at",
                    django_jobs.models.fields.MomentField(null=True, verbose_name="finished at"),
                ),
            ],
            options={
                "verbose_name": "batch",
                "verbose_name_plural": "batches",
                "abstract": False,
                "default_permissions": ("view",),
                "base_manager_name": "objects",
                "indexes": [
                    django_jobs.models.fields.SparseIndex(
                        fields=["finished_at"], name="djobs_batch_finished"
                    )
                ],
            },
        ),
        migrations.CreateModel(
            name="GateTimer",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("gate_hash", models.CharField(max_length=32)),
                ("due_at", django_jobs.models.fields.MomentField(null=True)),
                ("starts", models.IntegerField(default=0)),
                ("job_id", models.BigIntegerField(null=True)),
            ],
            options={
                "abstract": False,
                "default_permissions": (),
                "base_manager_name": "objects",
                "indexes": [
                    django_jobs.models.fields.SparseIndex(
                        fields=["due_at"], name="djobs_timer_due"
                    ),
                    models.Index(fields=["gate_hash", "due_at"], name="djobs_timer_gate"),
                ],
            },
        ),
        migrations.CreateModel(
            name="Job",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("name", models.CharField(max_length=255, verbose_name="name")),
                (
                    "queue_name",
                    models.CharField(default="default", max_length=64, verbose_name="queue"),
                ),
                (
                    "state",
                    models.CharField(
                        choices=[
                            ("scheduled", "scheduled"),
                            ("blocked", "blocked"),
                            ("queued", "queued"),
                            ("running", "running"),
                            ("done", "done"),
                            ("failed", "failed"),
                            ("cancelled", "cancelled"),
                        ],
                        default="queued",
                        max_length=9,
                        verbose_name="state",
                    ),
                ),
                ("priority_rank", models.SmallIntegerField(db_default=0, default=0)),
                ("payload", models.TextField(default="[[],{}]")),
                ("record_hash", models.CharField(max_length=32, null=True)),
                ("event_action", models.CharField(db_default="", default="", max_length=6)),
                ("enqueued_at", django_jobs.models.fields.MomentField(verbose_name="enqueued at")),
                ("run_after", django_jobs.models.fields.MomentField(verbose_name="run after")),
                ("wake_at", django_jobs.models.fields.MomentField(null=True)),
                (
                    "started_at",
                    django_jobs.models.fields.MomentField(null=True, verbose_name="started at"),
                ),
                (
                    "finished_at",
                    django_jobs.models.fields.MomentField(null=True, verbose_name="finished at"),
                ),
                ("attempts", models.IntegerField(db_default=0, default=0, verbose_name="attempts")),
                ("snoozes", models.SmallIntegerField(db_default=0, default=0)),
                ("refunds", models.SmallIntegerField(db_default=0, default=0)),
                ("claim", models.BigIntegerField(null=True)),
                ("stop_request", models.SmallIntegerField(db_default=0, default=0)),
                ("solo", models.BooleanField(db_default=False, default=False)),
                ("progress_done", models.BigIntegerField(null=True)),
                ("progress_total", models.BigIntegerField(null=True)),
                ("result_json", models.TextField(null=True)),
                (
                    "last_error",
                    models.CharField(
                        db_default="", default="", max_length=1000, verbose_name="last error"
                    ),
                ),
                (
                    "cause",
                    models.CharField(
                        db_default="", default="", max_length=255, verbose_name="cause"
                    ),
                ),
                ("key_hash", models.CharField(max_length=32, null=True)),
                ("limit_hash", models.CharField(max_length=32, null=True)),
                ("stage", models.SmallIntegerField(db_default=0, default=0)),
                ("chain_id", models.BigIntegerField(null=True)),
                ("chain_index", models.IntegerField(db_default=0, default=0)),
                ("chain_length", models.IntegerField(db_default=1, default=1)),
                ("is_current", models.BooleanField(db_default=True, default=True)),
                (
                    "batch",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        null=True,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="jobs",
                        to="django_jobs.batch",
                    ),
                ),
                (
                    "merged_into",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        null=True,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="+",
                        to="django_jobs.job",
                    ),
                ),
                (
                    "worker",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        null=True,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="jobs",
                        to="django_jobs.worker",
                    ),
                ),
            ],
            options={
                "verbose_name": "job",
                "verbose_name_plural": "jobs",
                "permissions": (("retry_job", "Can retry job"), ("cancel_job", "Can cancel job")),
                "abstract": False,
                "default_permissions": ("view", "delete"),
                "base_manager_name": "objects",
            },
        ),
        migrations.CreateModel(
            name="Attempt",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("number", models.IntegerField(verbose_name="attempt")),
                ("worker_name", models.CharField(max_length=255, verbose_name="worker")),
                ("started_at", django_jobs.models.fields.MomentField(verbose_name="started at")),
                ("finished_at", django_jobs.models.fields.MomentField(verbose_name="finished at")),
                ("exception_path", models.CharField(max_length=255)),
                ("error", models.CharField(max_length=1000, verbose_name="error")),
                ("traceback", models.TextField(verbose_name="traceback")),
                (
                    "job",
                    models.ForeignKey(
                        db_constraint=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="history",
                        to="django_jobs.job",
                    ),
                ),
            ],
            options={
                "ordering": ("id",),
                "abstract": False,
                "default_permissions": (),
                "base_manager_name": "objects",
            },
        ),
        migrations.CreateModel(
            name="Statistic",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("period", models.IntegerField()),
                ("start", django_jobs.models.fields.MomentField()),
                ("queue_name", models.CharField(max_length=64)),
                ("name", models.CharField(max_length=255)),
                ("done", models.BigIntegerField(default=0)),
                ("failed", models.BigIntegerField(default=0)),
                ("cancelled", models.BigIntegerField(default=0)),
                ("wait_total", models.FloatField(default=0)),
                ("wait_max", models.FloatField(default=0)),
                ("run_total", models.FloatField(default=0)),
                ("run_max", models.FloatField(default=0)),
            ],
            options={
                "abstract": False,
                "default_permissions": (),
                "base_manager_name": "objects",
                "indexes": [models.Index(fields=["period", "start"], name="djobs_statistic")],
            },
        ),
        migrations.CreateModel(
            name="Step",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("name", models.CharField(max_length=255, verbose_name="name")),
                ("name_hash", models.CharField(max_length=32)),
                ("result_json", models.TextField()),
                ("finished_at", django_jobs.models.fields.MomentField(verbose_name="finished at")),
                (
                    "job",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="steps",
                        to="django_jobs.job",
                    ),
                ),
            ],
            options={
                "ordering": ("id",),
                "abstract": False,
                "default_permissions": (),
                "base_manager_name": "objects",
                "constraints": [
                    models.UniqueConstraint(fields=("job", "name_hash"), name="djobs_step")
                ],
            },
        ),
        migrations.AddIndex(
            model_name="job",
            index=django_jobs.models.fields.StateIndex(
                fields=["state", "queue_name", "priority_rank", "id"], name="djobs_state"
            ),
        ),
        migrations.AddIndex(
            model_name="job",
            index=django_jobs.models.fields.SparseIndex(
                fields=["wake_at", "id"], name="djobs_wake"
            ),
        ),
        migrations.AddIndex(
            model_name="job",
            index=django_jobs.models.fields.SparseIndex(
                fields=["finished_at"], name="djobs_finished"
            ),
        ),
        migrations.AddIndex(
            model_name="job",
            index=django_jobs.models.fields.SparseIndex(
                fields=["record_hash"], name="djobs_record"
            ),
        ),
        migrations.AddIndex(
            model_name="job",
            index=django_jobs.models.fields.SparseIndex(
                fields=["key_hash", "stage", "id"], name="djobs_key"
            ),
        ),
        migrations.AddIndex(
            model_name="job",
            index=django_jobs.models.fields.SparseIndex(
                fields=["limit_hash", "stage", "priority_rank", "id"], name="djobs_limit"
            ),
        ),
        migrations.AddIndex(
            model_name="job",
            index=django_jobs.models.fields.SparseIndex(fields=["batch", "id"], name="djobs_batch"),
        ),
        migrations.AddIndex(
            model_name="job",
            index=django_jobs.models.fields.SparseIndex(
                fields=["chain_id", "chain_index"], name="djobs_chain"
            ),
        ),
        migrations.RunPython(
            leave_room_for_updates, migrations.RunPython.noop, hints={"model_name": "job"}
        ),
    ]
