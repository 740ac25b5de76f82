import sys

from django.core.management import BaseCommand


class Command(BaseCommand):
    requires_system_checks = []

    def add_arguments(self, parser):
        parser.add_argument("--label", default="rates")
        parser.add_argument("--api-token")
        parser.add_argument("--lines", type=int, default=0)
        parser.add_argument("--exit", type=int)

    def handle(self, **options):
        for number in range(options["lines"]):
            self.stdout.write(f"line {number}")
        self.stdout.write(self.style.SUCCESS(f"Refreshed {options['label']}"))
        self.stderr.write("warned")
        print("printed")
        if options["exit"] is not None:
            sys.exit(options["exit"])
