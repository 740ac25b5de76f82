"""Run the suite on SQLite, or on each --db: python -m tests [--db NAME]... [pytest's arguments]"""

import argparse
import os
import subprocess
import sys
import time

import pytest

from tests.support.plugin import in_ci
from tests.support.processes import ROOT, MissingProgram
from tests.support.servers import DATABASES

# Most tests wait on a worker, so two to a core keep it busy. More than that starves them.
PROCESSES = min(2 * (os.cpu_count() or 1), 8)


def run_on(database, arguments):
    """Return whether all is well, and a few words for the summary."""
    try:
        DATABASES[database]()
    except MissingProgram as error:
        return False, f"FAILED: {error}"
    print(f"\nTesting on {database}", flush=True)
    started = time.monotonic()
    options = ["-q", f"--db={database}", f"-n{PROCESSES}", "--dist=worksteal", *arguments]
    code = subprocess.call([sys.executable, "-m", "pytest", *options], cwd=ROOT)
    if code == pytest.ExitCode.NO_TESTS_COLLECTED:
        return not in_ci(), "no test applies"
    return code == 0, f"{'FAILED' if code else 'passed'} in {time.monotonic() - started:.0f} s"


def main():
    parser = argparse.ArgumentParser("python -m tests", description=__doc__, allow_abbrev=False)
    parser.add_argument("--db", action="append", choices=DATABASES)
    options, arguments = parser.parse_known_args()
    results = {database: run_on(database, arguments) for database in options.db or ["sqlite"]}
    print()
    for database, (_, summary) in results.items():
        print(f"{database:<12}{summary}")
    return 0 if all(ok for ok, _ in results.values()) else 1


if __name__ == "__main__":
    sys.exit(main())
