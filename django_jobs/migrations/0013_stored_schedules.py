from django.db import migrations, models

import django_jobs.models.fields


class Migration(migrations.Migration):
    dependencies = [
        ("django_jobs", "0012_cancelled_batches"),
    ]

    operations = [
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
            model_name="schedule",
            name="every",
            field=models.FloatField(null=True),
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
            model_name="schedule",
            name="payload",
            field=models.TextField(null=True),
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
    ]
