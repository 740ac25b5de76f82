from django_jobs import schedule
from tests.apps.core.jobs import note

schedule("eager", note.prepare("weekly"), cron="0 8 * * mon")
