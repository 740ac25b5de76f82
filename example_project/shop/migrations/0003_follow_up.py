from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("shop", "0002_order_status"),
    ]

    operations = [
        migrations.AddField(
            model_name="lead",
            name="follow_up_at",
            field=models.DateTimeField(blank=True, null=True),
        ),
    ]
