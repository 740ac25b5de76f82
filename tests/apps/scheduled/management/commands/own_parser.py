from django.core.management import BaseCommand


class Command(BaseCommand):
    """Reads its own command line, as those made with click or typer do."""

    def run_from_argv(self, argv):
        print(*argv[2:])
