from django.db import migrations, models

import django_jobs.models.fields


class Migration(migrations.Migration):
    dependencies = [
        ("django_jobs", "0013_stored_schedules"),
    ]

    operations = [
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
            options={
                "abstract": False,
                "default_permissions": (),
                "base_manager_name": "objects",
            },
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
            options={
                "abstract": False,
                "default_permissions": (),
                "base_manager_name": "objects",
            },
        ),
    ]
