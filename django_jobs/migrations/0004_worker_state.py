from django.db import migrations, models

import django_jobs.models.fields


class Migration(migrations.Migration):
    dependencies = [
        ("django_jobs", "0003_reasons"),
    ]

    operations = [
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
    ]
