"""Run Django's own ORM tests with every model watched: python -m tests.conformance [LABEL]...

After each test, its events are replayed against its tables (see replay.py). A test that fails is
run again without django_jobs. If it passes there, and is not in excused.txt, the run fails.
"""

import argparse
import io
import json
import os
import signal
import subprocess
import sys
import tarfile
import tempfile
from contextlib import redirect_stdout
from pathlib import Path

import django

from tests.support.processes import ROOT
from tests.support.servers import DATABASES

HERE = Path(__file__).resolve().parent


def words(name):
    lines = (HERE / name).read_text().splitlines()
    return [word for line in lines for word in line.partition("#")[0].split()]


def djangos_tests(cache):
    """The tests of the installed Django, which only its source distribution has."""
    version = django.get_version()
    folder = cache / f"django-{version}"
    if not folder.exists():
        print(f"Downloading the source of Django {version}", flush=True)
        cache.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=cache) as scratch:
            options = ["--quiet", "--no-deps", "--no-binary=django", f"--dest={scratch}"]
            pip = [sys.executable, "-m", "pip", "download", *options, f"django=={version}"]
            subprocess.run(pip, check=True)
            with tarfile.open(next(Path(scratch).glob("*.tar.gz"))) as archive:
                archive.extractall(scratch)
            next(Path(scratch).glob("*/tests")).rename(folder)
    return folder


def run_suite(tests, server, labels, mode, page_size=None):
    """Return the outcome that runner.py writes."""
    with tempfile.TemporaryDirectory() as scratch:
        report = Path(scratch, "report.json")
        databases = {alias: server.address(f"django_{alias}") for alias in ("default", "other")}
        options = {"databases": databases, "mode": mode, "page_size": page_size}
        env = os.environ | {
            "JOBS_CONFORMANCE": json.dumps(options | {"report": str(report)}),
            "PYTHONPATH": str(ROOT),
        }
        command = [sys.executable, "-m", "tests.conformance.runner", *labels]
        output = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "errors": "replace"}
        finished = subprocess.run(command, env=env, cwd=tests, **output)
        if not report.exists():
            sys.exit(f"{finished.stdout[-5000:]}\nThe {mode} suite did not run to its end.")
        return json.loads(report.read_text())


def label_of(test):
    """A class that failed to start is reported as "setUpClass (its.label)"."""
    return test.partition("(")[2].rstrip(")") or test


def conforms(tests, database, options):
    print(f"Running Django's tests on {database}", flush=True)
    mode = "inline" if options.inline else "watched"
    labels = options.labels or words("labels.txt") + ["postgres_tests"] * (database == "postgresql")
    # A server prints its log when it stops, and the suite causes errors on purpose.
    with redirect_stdout(io.StringIO()), DATABASES[database]() as server:
        if database != "sqlite":
            # Django's checks connect to each alias before its test database exists.
            for alias in ("default", "other"):
                server.execute(f"CREATE DATABASE django_{alias}")
        seen = run_suite(tests, server, labels, mode, options.page_size)
        again = sorted({label_of(test) for test in seen["failed"] if not test.endswith(":replay")})
        anyway = run_suite(tests, server, again, "plain")["failed"] if again else {}
    differing = {test: text for test, text in seen["failed"].items() if test not in anyway}
    unexcused = sorted(differing.keys() - set(words("excused.txt")))
    for test in sorted(differing) if options.verbose else unexcused:
        lines = (f"    {line[:300]}" for line in differing[test].splitlines()[-8:])
        print(f"{'FAILED' if test in unexcused else 'excused'} {test}", *lines, sep="\n")
    print(
        f"{database}: {seen['ran']} tests ran ({seen['skipped']} skipped by Django, "
        f"{len(anyway)} fail without django_jobs too), and {seen['events']} events were replayed. "
        f"{len(differing) - len(unexcused)} excused, {len(unexcused)} failed.",
        flush=True,
    )
    return seen["ran"] > 0 and not unexcused


def main():
    parser = argparse.ArgumentParser("python -m tests.conformance", description=__doc__)
    add = parser.add_argument
    add("labels", nargs="*", help="default: those in labels.txt")
    add("--db", action="append", choices=DATABASES, help="default: sqlite and postgresql")
    add("--inline", action="store_true", help="give every model an inline handler too")
    add("--page-size", type=int, help="such as 2, to send small writes the way of large ones")
    add("--cache", type=Path, default=Path(sys.prefix, "django-tests"), help="for Django's tests")
    add("--verbose", "-v", action="store_true", help="also show the tests that are excused")
    options = parser.parse_args()
    # Unwinding on SIGTERM stops the server.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    tests = djangos_tests(options.cache.resolve())
    results = [conforms(tests, name, options) for name in options.db or ["sqlite", "postgresql"]]
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
