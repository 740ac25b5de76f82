"""Things that a command gets away with in a shell."""

import io
import json
import signal
import subprocess
import sys

from django.core.management import BaseCommand


class Command(BaseCommand):
    def add_arguments(self, parser):
        parser.add_argument("habit")
        parser.add_argument("words", nargs="*")

    def handle(self, habit, **options):
        return getattr(self, habit)(options)

    def options(self, options):
        return json.dumps(options)

    def argv(self, options):
        return " ".join(sys.argv)

    def bytes(self, options):
        self.stdout.buffer.write("é".encode())
        sys.stdout.buffer.write(b"!")

    def streams(self, options):
        sys.stdout.reconfigure(line_buffering=True)
        print("wrapped", file=io.TextIOWrapper(sys.stdout.buffer), flush=True)
        sys.stderr.writelines(["still ", "open"])

    def subprocess(self, options):
        subprocess.run([sys.executable, "-Sc", ""], stdout=self.stdout, check=True)
        return "ran"

    def signals(self, options):
        signal.signal(signal.SIGTERM, signal.signal(signal.SIGTERM, print))
        return "trapped"
