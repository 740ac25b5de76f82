from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("django_jobs", "0009_mail"),
    ]

    operations = [
        migrations.AddField(
            model_name="job",
            name="scope_hash",
            field=models.BigIntegerField(null=True),
        ),
    ]
