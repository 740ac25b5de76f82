from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("django_jobs", "0011_failure_hash")]

    operations = [
        migrations.AddField(
            "batch", "is_cancelled", models.BooleanField(db_default=False, default=False)
        ),
    ]
