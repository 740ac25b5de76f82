from typing import Any

import django.db.models.deletion
from django.db import migrations, models

import django_jobs.models.fields

REASONS = {"Cancelled": 1, "Merged": 2, "Chain stopped": 3, "Batch failed": 4, "Expired": 5}
LOOSE: dict[str, Any] = {
    "db_constraint": False,
    "db_index": False,
    "null": True,
    "on_delete": django.db.models.deletion.DO_NOTHING,
}


def update_in_chunks(found: Any, **values: Any) -> None:
    """Each chunk commits by itself, so no row stays locked for long."""
    ids = list(found.values_list("pk", flat=True))
    for start in range(0, len(ids), 900):
        found.model.objects.using(found.db).filter(pk__in=ids[start : start + 900]).update(**values)


def fill_new_columns(apps: Any, schema_editor: Any) -> None:
    alias = schema_editor.connection.alias
    jobs = apps.get_model("django_jobs", "Job").objects.using(alias)
    for cause, reason in REASONS.items():
        update_in_chunks(jobs.filter(state="cancelled", cause=cause), reason=reason)
    update_in_chunks(jobs.exclude(state="done").filter(steps__isnull=False), was_started=True)
    keyed = jobs.filter(key_hash__isnull=False).exclude(state="done")
    update_in_chunks(keyed.filter(history__isnull=False), was_started=True)

    timers = apps.get_model("django_jobs", "Timer").objects.using(alias)
    timers.filter(pk=-1).update(kind="lock")
    timers.filter(starts__gt=0).update(kind="rate")
    timers.filter(subject__startswith="k", job_id__isnull=False).update(kind="once_per")
    for timer in timers.filter(subject__startswith="b"):
        timers.filter(pk=timer.pk).update(kind="batch", subject=timer.subject[1:])


class Migration(migrations.Migration):
    atomic = False

    dependencies = [("django_jobs", "0002_names")]

    operations = [
        migrations.SeparateDatabaseAndState(
            state_operations=[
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
        migrations.AddField(
            "timer", "kind", models.CharField(db_default="wake", default="wake", max_length=8)
        ),
        migrations.AddField(
            "job", "earlier_attempts", models.IntegerField(db_default=0, default=0)
        ),
        migrations.AddField(
            "job", "was_started", models.BooleanField(db_default=False, default=False)
        ),
        migrations.AddField("job", "reason", models.SmallIntegerField(db_default=0, default=0)),
        migrations.RunPython(
            fill_new_columns, migrations.RunPython.noop, hints={"model_name": "job"}
        ),
    ]
