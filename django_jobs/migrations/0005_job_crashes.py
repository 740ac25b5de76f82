from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("django_jobs", "0004_worker_state"),
    ]

    operations = [
        migrations.AddField(
            model_name="job",
            name="crashes",
            field=models.SmallIntegerField(db_default=0, default=0),
        ),
    ]
