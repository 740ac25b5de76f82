import django.db.models.deletion
from django.db import migrations, models

from django_jobs.models.fields import MomentField, SparseIndex


class Migration(migrations.Migration):
    dependencies = [("django_jobs", "0005_job_crashes")]

    operations = [
        migrations.AlterModelOptions(
            "job",
            {
                "base_manager_name": "objects",
                "default_permissions": ("view", "delete"),
                "permissions": (
                    ("retry_job", "Can retry job"),
                    ("cancel_job", "Can cancel job"),
                    ("signal_job", "Can signal job and skip its sleep"),
                ),
                "verbose_name": "job",
                "verbose_name_plural": "jobs",
            },
        ),
        migrations.AddField("batch", "parent_id", models.BigIntegerField(null=True)),
        migrations.AddIndex("batch", SparseIndex(fields=["parent_id"], name="djobs_batch_parent")),
        migrations.AddField(
            "step", "kind", models.CharField(db_default="step", default="step", max_length=8)
        ),
        migrations.AddField(
            "step", "state", models.CharField(db_default="done", default="done", max_length=8)
        ),
        migrations.AddField(
            "step", "started_at", MomentField(null=True, verbose_name="started at")
        ),
        migrations.AlterField(
            "step", "finished_at", MomentField(null=True, verbose_name="finished at")
        ),
        migrations.AddField("step", "due_at", MomentField(null=True)),
        migrations.AddField("step", "signal_hash", models.CharField(max_length=32, null=True)),
        migrations.AddField("step", "batch_id", models.BigIntegerField(null=True)),
        migrations.CreateModel(
            "Signal",
            [
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("name", models.CharField(max_length=255, verbose_name="name")),
                ("name_hash", models.CharField(max_length=32)),
                ("data_json", models.TextField()),
                ("sent_at", MomentField(verbose_name="sent at")),
                (
                    "job",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="signals",
                        to="django_jobs.job",
                    ),
                ),
            ],
            options={
                "ordering": ("id",),
                "abstract": False,
                "default_permissions": (),
                "base_manager_name": "objects",
                "indexes": [models.Index(fields=["job", "name_hash", "id"], name="djobs_signal")],
            },
        ),
    ]
