"""Install the peers into an environment of their own, and run the benchmarks in it."""

import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
ENVIRONMENT = ROOT / ".venv-bench"
REQUIREMENTS = ROOT / "benchmarks/requirements.txt"

python, installed = ENVIRONMENT / "bin/python", ENVIRONMENT / "installed"
if not installed.exists() or installed.read_text() != REQUIREMENTS.read_text():
    print(f"Installing the peers into {ENVIRONMENT.name}", flush=True)
    venv.create(ENVIRONMENT, with_pip=True, symlinks=True)
    install = [python, "-m", "pip", "install", "--quiet", "--disable-pip-version-check"]
    subprocess.run([*install, "-e", f"{ROOT}[redis,sqs]", "-r", REQUIREMENTS], check=True)
    # It needs a compiler and headers. Without it, MariaDB is left out.
    subprocess.run([*install, "mysqlclient"], check=False, capture_output=True)
    installed.write_text(REQUIREMENTS.read_text())

os.chdir(ROOT)
os.execv(python, [python, "-m", "benchmarks", *sys.argv[1:]])
