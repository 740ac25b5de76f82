from django.db import migrations


def send(apps, schema_editor):
    from shop.tasks import note

    note.delay("migration", "ran")


class Migration(migrations.Migration):
    run_before = [("django_jobs", "0001_initial")]
    operations = [migrations.RunPython(send)]
