"""Settings for Django's own suite."""

import json
import os

# From __main__.py. The mode is "plain" (no django_jobs), "watched" or "inline".
CONFORMANCE = json.loads(os.environ["JOBS_CONFORMANCE"])

DATABASES = {
    # Django's suite is written for SQLite in memory.
    alias: {"ENGINE": address["ENGINE"]} if address["ENGINE"].endswith("sqlite3") else address
    for alias, address in CONFORMANCE["databases"].items()
}
SECRET_KEY = "only-for-tests"
PASSWORD_HASHERS = ["django.contrib.auth.hashers.MD5PasswordHasher"]
USE_TZ = False
TEST_RUNNER = "tests.conformance.runner.Runner"
