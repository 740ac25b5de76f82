"""Run one measurement on a new database and print its figures: case MODULE FUNCTION."""

import json
import sys
from importlib import import_module

import django
from django.core.management import call_command

django.setup()
call_command("migrate", run_syncdb=True, verbosity=0)
import_module("benchmarks.app.models").Plain.objects.create()
print(json.dumps(getattr(import_module(f"benchmarks.{sys.argv[1]}"), sys.argv[2])()))
