"""Run the example shop's site and a worker together, until Ctrl-C."""

import argparse
import os
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

HOST = "127.0.0.1"
MANAGE = [sys.executable, str(Path(__file__).with_name("manage.py"))]
WELCOME = """
  Shop    {url}/
  Jobs    {url}/admin/django_jobs/overview/   (log in as admin, password admin)
  Mail    {url}/outbox/

  Some jobs fail on purpose, and are logged below. Ctrl-C stops the site and the worker.
"""


def require_free(port):
    try:
        socket.create_server((HOST, port)).close()
    except (OSError, OverflowError) as error:
        sys.exit(f"Cannot use port {port}: {error}. Choose another, as in: make demo PORT=8123")


def is_serving(port):
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0


def serve(port, url):
    site = subprocess.Popen(
        [*MANAGE, "runserver", "--noreload", f"{HOST}:{port}"], stdout=subprocess.DEVNULL
    )
    processes = [site]
    try:
        while site.poll() is None and not is_serving(port):
            time.sleep(0.1)
        if site.poll() is None:
            print(WELCOME.format(url=url), flush=True)
            processes.append(subprocess.Popen([*MANAGE, "runworker", "--verbosity=0"]))
        while all(process.poll() is None for process in processes):
            time.sleep(0.2)
    finally:
        for process in processes:
            process.terminate()
        for process in processes:
            process.wait()
    sys.exit("The site or the worker ended, so the demo has stopped.")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--port", type=int, default=8000)
    port = parser.parse_args().port
    require_free(port)
    url = os.environ["SHOP_URL"] = f"http://{HOST}:{port}"
    for command in ("migrate", "seed"):
        if code := subprocess.call([*MANAGE, command], stdout=subprocess.DEVNULL):
            sys.exit(code)
    serve(port, url)


if __name__ == "__main__":
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda *_: sys.exit(0))
    main()
