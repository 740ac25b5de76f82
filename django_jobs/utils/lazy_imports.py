"""Keeping this package's imports eager where Python makes all others lazy.

Importing our modules is what registers models, checks and signal receivers. Without its models,
`makemigrations` would even offer to drop their tables.
"""

import sys


def exempt_this_package() -> None:
    theirs = sys.get_lazy_imports_filter()

    def may_be_lazy(importer: str | None, name: str, fromlist: tuple[str, ...] | None) -> bool:
        is_ours = (importer or "").partition(".")[0] == "django_jobs"
        return not is_ours and (theirs is None or theirs(importer, name, fromlist))

    sys.set_lazy_imports_filter(may_be_lazy)
