from tests.keys.support import later, ran  # noqa: F401
