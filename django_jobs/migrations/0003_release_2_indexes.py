"""The slow part of release 2.0: indexes, and filling the new columns of the rows that 1.0 stored.

It runs outside a transaction so that writes go on meanwhile, and can be run again if it is cut off.
"""

from typing import Any

from django.db import migrations

from django_jobs.models.fields import FailureIndex, SparseIndex, StateIndex

# The codes of `Reason`, by the text that was their only record in 1.0.
REASONS = {"Cancelled": 1, "Merged": 2, "Chain stopped": 3, "Batch failed": 4, "Expired": 5}


def drop_index(schema_editor: Any, model: Any, index: Any) -> None:
    connection = schema_editor.connection
    with connection.cursor() as cursor:
        existing = connection.introspection.get_constraints(cursor, model._meta.db_table)
    if index.name in existing:
        schema_editor.execute(index.remove_sql(model, schema_editor, **online(connection)))


def online(connection: Any) -> dict[str, Any]:
    """MySQL builds an index beside writes unasked. PostgreSQL can only outside a transaction."""
    can = connection.vendor == "postgresql" and not connection.in_atomic_block
    return {"concurrently": True} if can else {}


class AddIndexOnline(migrations.AddIndex):
    def database_forwards(
        self, app_label: str, schema_editor: Any, from_state: Any, to_state: Any
    ) -> None:
        model, connection = (
            to_state.apps.get_model(app_label, self.model_name),
            schema_editor.connection,
        )
        if self.allow_migrate_model(connection.alias, model):
            # A run that was cut off may have left it, perhaps unfinished.
            drop_index(schema_editor, model, self.index)
            statement = self.index.create_sql(model, schema_editor, **online(connection))
            schema_editor.execute(statement, params=None)


class RemoveIndexOnline(migrations.RemoveIndex):
    def database_forwards(
        self, app_label: str, schema_editor: Any, from_state: Any, to_state: Any
    ) -> None:
        model = from_state.apps.get_model(app_label, self.model_name)
        if self.allow_migrate_model(schema_editor.connection.alias, model):
            index = from_state.models[app_label, self.model_name].get_index_by_name(self.name)
            drop_index(schema_editor, model, index)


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
    not_done = jobs.exclude(state="done")
    update_in_chunks(not_done.filter(steps__isnull=False), was_started=True)
    update_in_chunks(
        not_done.filter(key_hash__isnull=False, history__isnull=False), was_started=True
    )

    timers = apps.get_model("django_jobs", "Timer").objects.using(alias).filter(kind="wake")
    timers.filter(pk=-1).update(kind="lock")
    update_in_chunks(timers.filter(starts__gt=0), kind="rate")
    update_in_chunks(timers.filter(subject__startswith="k", job_id__isnull=False), kind="once_per")
    for timer in timers.filter(subject__startswith="b"):
        timers.filter(pk=timer.pk).update(kind="batch", subject=timer.subject[1:])


class Migration(migrations.Migration):
    atomic = False

    dependencies = [("django_jobs", "0002_release_2")]

    operations = [
        AddIndexOnline(
            model_name="batch", index=SparseIndex(fields=["parent_id"], name="djobs_batch_parent")
        ),
        AddIndexOnline(
            model_name="job",
            index=StateIndex(
                fields=["state", "queue_name", "priority_rank", "group_hash", "id"],
                name="djobs_claim",
            ),
        ),
        AddIndexOnline(
            model_name="job",
            index=FailureIndex(fields=["failure_hash", "finished_at", "id"], name="djobs_failure"),
        ),
        AddIndexOnline(
            model_name="job",
            index=SparseIndex(
                fields=["limit_hash", "stage", "queue_name", "priority_rank", "group_hash", "id"],
                name="djobs_limited",
            ),
        ),
        RemoveIndexOnline(model_name="job", name="djobs_state"),
        RemoveIndexOnline(model_name="job", name="djobs_limit"),
        migrations.RunPython(
            fill_new_columns, migrations.RunPython.noop, hints={"model_name": "job"}
        ),
    ]
