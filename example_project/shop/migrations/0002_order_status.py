from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("shop", "0001_initial")]

    operations = [
        migrations.AddField(
            model_name="order",
            name="status",
            field=models.CharField(
                choices=[("placed", "Placed"), ("shipped", "Shipped")],
                default="placed",
                max_length=10,
            ),
        ),
    ]
