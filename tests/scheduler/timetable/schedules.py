import json
import os

from django_jobs import schedule

for name, options in json.loads(os.environ["TIMETABLE"]).items():
    schedule(name, **options)
