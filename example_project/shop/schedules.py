from datetime import timedelta

from django_jobs import schedule
from shop.jobs import send_sales_report

schedule("report-nightly", send_sales_report, daily_at="02:00")
schedule("rates-refresh", command="refresh_rates", every=timedelta(minutes=1))
