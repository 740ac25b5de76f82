from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("django_jobs", "0006_workflows"),
    ]

    operations = [
        migrations.AddField(
            model_name="statistic",
            name="counts_json",
            field=models.TextField(null=True),
        ),
        migrations.AddField(
            model_name="statistic",
            name="retried",
            field=models.BigIntegerField(db_default=0, default=0),
        ),
        migrations.AddField(
            model_name="statistic",
            name="timed",
            field=models.BigIntegerField(null=True),
        ),
    ]
