from tests.worker.conftest import _stage  # noqa: F401
