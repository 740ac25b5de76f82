"""Watching the project's code, for --reload."""

import sysconfig
import threading
from collections.abc import Callable
from pathlib import Path

from django.apps import apps
from django.utils import autoreload


def watch_files(on_change: Callable[[], None]) -> None:
    """Call back at the first change to what runserver watches, or to code that only jobs import."""

    def receiver(**kwargs: object) -> bool:
        reloader.stop()
        on_change()
        return True

    reloader = autoreload.get_reloader()
    for config in apps.get_app_configs():
        if not Path(config.path).is_relative_to(sysconfig.get_path("purelib")):
            reloader.watch_dir(Path(config.path), "**/*.py")
    autoreload.file_changed.connect(receiver, weak=False)
    autoreload.autoreload_started.send(sender=reloader)
    threading.Thread(target=reloader.run_loop, name="reloader", daemon=True).start()
