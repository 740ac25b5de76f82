"""The tables and columns of release 2.0. None of this reads or rewrites a row on PostgreSQL."""

import time
from typing import Any

import django.db.models.deletion
from django.db import OperationalError, migrations, models, transaction

import django_jobs.models.fields

LOOSE: dict[str, Any] = {
    "db_constraint": False,
    "db_index": False,
    "null": True,
    "on_delete": django.db.models.deletion.DO_NOTHING,
}
LOCK_TIMEOUT = "55P03"


def lock_tables(apps: Any, schema_editor: Any) -> None:
    """Wait for the tables in short turns, since every write queues behind a lock that is awaited."""
    connection = schema_editor.connection
    if connection.vendor != "postgresql":
        return
    tables = [
        name for name in connection.introspection.table_names() if name.startswith("django_jobs_")
    ]
    while tables:
        try:
            with transaction.atomic(connection.alias), connection.cursor() as cursor:
                cursor.execute("SET LOCAL lock_timeout = '300ms'")
                cursor.execute(f"LOCK TABLE {', '.join(tables)}")
                cursor.execute("SET LOCAL lock_timeout = DEFAULT")
            return
        except OperationalError as error:
            cause = error.__cause__
            if LOCK_TIMEOUT not in (
                getattr(cause, "sqlstate", None),
                getattr(cause, "pgcode", None),
            ):
                raise
            time.sleep(1)


class Migration(migrations.Migration):
    dependencies = [("django_jobs", "0001_initial")]

    operations = [
        migrations.RunPython(lock_tables, migrations.RunPython.noop, hints={"model_name": "job"}),
        # Only names change. Tables and columns keep theirs, since 1.0 uses them during a deploy.
        migrations.SeparateDatabaseAndState(
            state_operations=[
                migrations.RenameModel("AlertHold", "Lease"),
                migrations.AlterModelTable("lease", "django_jobs_alerthold"),
                migrations.RenameModel("Bookmark", "Watermark"),
                migrations.AlterModelTable("watermark", "django_jobs_bookmark"),
                migrations.RenameModel("GateTimer", "Timer"),
                migrations.AlterModelTable("timer", "django_jobs_gatetimer"),
                migrations.RemoveIndex("timer", "djobs_timer_gate"),
                migrations.RenameField("timer", "gate_hash", "subject"),
                migrations.AlterField(
                    "timer", "subject", models.CharField(db_column="gate_hash", max_length=32)
                ),
                migrations.AddIndex(
                    "timer", models.Index(fields=["subject", "due_at"], name="djobs_timer_gate")
                ),
                migrations.AlterField(
                    "job",
                    "merged_into",
                    django_jobs.models.fields.LooseForeignKey(
                        related_name="+", to="django_jobs.job", **LOOSE
                    ),
                ),
                migrations.AlterField(
                    "job",
                    "worker",
                    django_jobs.models.fields.LooseForeignKey(
                        related_name="jobs", to="django_jobs.worker", **LOOSE
                    ),
                ),
            ]
        ),
        migrations.CreateModel(
            name="LimitState",
            fields=[
                ("limit_hash", models.CharField(max_length=32, primary_key=True, serialize=False)),
                ("used_at", django_jobs.models.fields.MomentField(db_index=True)),
                ("failures", models.IntegerField(default=0)),
                ("tripped_at", django_jobs.models.fields.MomentField(db_index=True, null=True)),
                ("name", models.CharField(default="", max_length=255)),
                ("last_error", models.CharField(default="", max_length=1000)),
                ("probes", models.IntegerField(default=0)),
                ("probe_job_id", models.BigIntegerField(default=0)),
                ("probe_at", django_jobs.models.fields.MomentField(null=True)),
                ("last_group", models.BigIntegerField(null=True)),
                ("horizon", models.BigIntegerField(null=True)),
            ],
            options={"abstract": False, "default_permissions": (), "base_manager_name": "objects"},
        ),
        migrations.CreateModel(
            name="MailChunk",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("number", models.IntegerField()),
                ("data", models.BinaryField()),
            ],
            options={"abstract": False, "default_permissions": (), "base_manager_name": "objects"},
        ),
        migrations.CreateModel(
            name="StartMark",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("claim", models.BigIntegerField(db_index=True)),
                ("job_ids", models.TextField()),
            ],
            options={"abstract": False, "default_permissions": (), "base_manager_name": "objects"},
        ),
        migrations.CreateModel(
            name="Signal",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("name", models.CharField(max_length=255, verbose_name="name")),
                ("name_hash", models.CharField(max_length=32)),
                ("data_json", models.TextField()),
                ("sent_at", django_jobs.models.fields.MomentField(verbose_name="sent at")),
            ],
            options={
                "ordering": ("id",),
                "abstract": False,
                "default_permissions": (),
                "base_manager_name": "objects",
            },
        ),
        migrations.CreateModel(
            name="TimerRules",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("keys", models.TextField()),
                ("changed_at", django_jobs.models.fields.MomentField()),
                ("loaded_at", models.FloatField()),
                ("confirmed_at", django_jobs.models.fields.MomentField()),
            ],
            options={"abstract": False, "default_permissions": (), "base_manager_name": "objects"},
        ),
        migrations.CreateModel(
            name="TimerScan",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("key", models.CharField(max_length=16)),
                ("scope", models.TextField(null=True)),
                ("position", models.TextField(null=True)),
                ("due_at", django_jobs.models.fields.MomentField()),
            ],
            options={"abstract": False, "default_permissions": (), "base_manager_name": "objects"},
        ),
        migrations.AlterModelOptions(
            name="job",
            options={
                "base_manager_name": "objects",
                "default_permissions": ("view", "delete"),
                "permissions": (
                    ("retry_job", "Can retry job"),
                    ("cancel_job", "Can cancel job"),
                    ("enqueue_job", "Can enqueue job"),
                    ("reset_breaker", "Can reset breaker"),
                    ("signal_job", "Can signal job and skip its sleep"),
                ),
                "verbose_name": "job",
                "verbose_name_plural": "jobs",
            },
        ),
        migrations.AlterModelOptions(
            name="schedule",
            options={
                "base_manager_name": "objects",
                "default_permissions": ("add", "change", "delete", "view"),
                "permissions": (
                    ("run_schedule", "Can run schedule"),
                    ("pause_schedule", "Can pause and resume schedule"),
                ),
                "verbose_name": "schedule",
                "verbose_name_plural": "schedules",
            },
        ),
        migrations.AddField(
            model_name="batch",
            name="is_cancelled",
            field=models.BooleanField(db_default=False, default=False),
        ),
        migrations.AddField(
            model_name="batch", name="parent_id", field=models.BigIntegerField(null=True)
        ),
        migrations.AddField(
            model_name="job",
            name="crashes",
            field=models.SmallIntegerField(db_default=0, default=0),
        ),
        migrations.AddField(
            model_name="job",
            name="earlier_attempts",
            field=models.IntegerField(db_default=0, default=0),
        ),
        migrations.AddField(
            model_name="job", name="failure_hash", field=models.BigIntegerField(null=True)
        ),
        migrations.AddField(
            model_name="job",
            name="group_hash",
            field=models.BigIntegerField(db_default=0, default=0),
        ),
        migrations.AddField(
            model_name="job", name="reason", field=models.SmallIntegerField(db_default=0, default=0)
        ),
        migrations.AddField(
            model_name="job", name="scope_hash", field=models.BigIntegerField(null=True)
        ),
        migrations.AddField(
            model_name="job",
            name="was_started",
            field=models.BooleanField(db_default=False, default=False),
        ),
        migrations.AddField(
            model_name="schedule",
            name="catch_up",
            field=models.CharField(db_default="once", default="once", max_length=4),
        ),
        migrations.AddField(
            model_name="schedule",
            name="cron",
            field=models.CharField(db_default="", default="", max_length=500),
        ),
        migrations.AddField(
            model_name="schedule",
            name="daily_at",
            field=models.CharField(db_default="", default="", max_length=5),
        ),
        migrations.AddField(
            model_name="schedule", name="every", field=models.FloatField(null=True)
        ),
        migrations.AddField(
            model_name="schedule",
            name="job_name",
            field=models.CharField(db_default="", default="", max_length=255, verbose_name="job"),
        ),
        migrations.AddField(
            model_name="schedule",
            name="orphaned_at",
            field=django_jobs.models.fields.MomentField(null=True),
        ),
        migrations.AddField(
            model_name="schedule",
            name="overlap",
            field=models.BooleanField(db_default=False, default=False),
        ),
        migrations.AddField(
            model_name="schedule", name="payload", field=models.TextField(null=True)
        ),
        migrations.AddField(
            model_name="schedule",
            name="priority",
            field=models.SmallIntegerField(null=True, verbose_name="priority"),
        ),
        migrations.AddField(
            model_name="schedule",
            name="queue_name",
            field=models.CharField(max_length=64, null=True, verbose_name="queue"),
        ),
        migrations.AddField(
            model_name="schedule",
            name="record_hash",
            field=models.CharField(max_length=32, null=True),
        ),
        migrations.AddField(
            model_name="schedule",
            name="timezone",
            field=models.CharField(
                db_default="", default="", max_length=64, verbose_name="time zone"
            ),
        ),
        migrations.AddField(
            model_name="statistic", name="counts_json", field=models.TextField(null=True)
        ),
        migrations.AddField(
            model_name="statistic",
            name="retried",
            field=models.BigIntegerField(db_default=0, default=0),
        ),
        migrations.AddField(
            model_name="statistic", name="timed", field=models.BigIntegerField(null=True)
        ),
        migrations.AddField(
            model_name="step", name="batch_id", field=models.BigIntegerField(null=True)
        ),
        migrations.AddField(
            model_name="step", name="due_at", field=django_jobs.models.fields.MomentField(null=True)
        ),
        migrations.AddField(
            model_name="step",
            name="kind",
            field=models.CharField(db_default="step", default="step", max_length=8),
        ),
        migrations.AddField(
            model_name="step", name="signal_hash", field=models.CharField(max_length=32, null=True)
        ),
        migrations.AddField(
            model_name="step",
            name="started_at",
            field=django_jobs.models.fields.MomentField(null=True, verbose_name="started at"),
        ),
        migrations.AddField(
            model_name="step",
            name="state",
            field=models.CharField(db_default="done", default="done", max_length=8),
        ),
        migrations.AddField(
            model_name="timer",
            name="kind",
            field=models.CharField(db_default="wake", default="wake", max_length=8),
        ),
        migrations.AddField(
            model_name="worker",
            name="state",
            field=models.CharField(
                choices=[
                    ("starting", "starting"),
                    ("working", "working"),
                    ("draining", "draining"),
                    ("stuck", "stuck"),
                ],
                db_default="working",
                default="working",
                max_length=8,
                verbose_name="state",
            ),
        ),
        migrations.AddField(
            model_name="worker",
            name="state_reason",
            field=models.CharField(
                db_default="", default="", max_length=500, verbose_name="reason"
            ),
        ),
        migrations.AddField(
            model_name="worker",
            name="state_since",
            field=django_jobs.models.fields.MomentField(null=True),
        ),
        migrations.AlterField(
            model_name="step",
            name="finished_at",
            field=django_jobs.models.fields.MomentField(null=True, verbose_name="finished at"),
        ),
        migrations.AddIndex(
            model_name="schedule",
            index=models.Index(fields=["paused", "next_run_at"], name="djobs_schedule_due"),
        ),
        migrations.AddIndex(
            model_name="schedule",
            index=django_jobs.models.fields.SparseIndex(
                fields=["last_job_id"], name="djobs_schedule_job"
            ),
        ),
        migrations.AddIndex(
            model_name="schedule",
            index=django_jobs.models.fields.SparseIndex(
                fields=["orphaned_at"], name="djobs_schedule_orphaned"
            ),
        ),
        migrations.AddField(
            model_name="mailchunk",
            name="job",
            field=models.ForeignKey(
                db_constraint=False,
                db_index=False,
                on_delete=django.db.models.deletion.DO_NOTHING,
                related_name="+",
                to="django_jobs.job",
            ),
        ),
        migrations.AddField(
            model_name="signal",
            name="job",
            field=models.ForeignKey(
                db_constraint=False,
                db_index=False,
                on_delete=django.db.models.deletion.DO_NOTHING,
                related_name="signals",
                to="django_jobs.job",
            ),
        ),
        migrations.AddConstraint(
            model_name="mailchunk",
            constraint=models.UniqueConstraint(fields=("job", "number"), name="djobs_mail_chunk"),
        ),
        migrations.AddIndex(
            model_name="signal",
            index=models.Index(fields=["job", "name_hash", "id"], name="djobs_signal"),
        ),
    ]
