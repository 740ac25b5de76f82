from django.db import migrations

TABLES = {
    ("AlertHold", "Lease"): "django_jobs_alerthold",
    ("Bookmark", "Watermark"): "django_jobs_bookmark",
    ("GateTimer", "Timer"): "django_jobs_gatetimer",
}


class Migration(migrations.Migration):
    dependencies = [("django_jobs", "0001_initial")]

    # The tables keep their names, because processes on 1.0 still use them during a deploy.
    operations = [
        migrations.SeparateDatabaseAndState(
            state_operations=[
                migrations.RenameModel(old, new),
                migrations.AlterModelTable(new, table),
            ]
        )
        for (old, new), table in TABLES.items()
    ]
