"""Reading a done job's result for code that depends on it."""

from django_jobs.exceptions import ResultPayloadError
from django_jobs.store.outcomes import UNSTORABLE


def require(job_id: int, result_json: str | None) -> str:
    """The stored result. Raises PayloadError if the job returned what could not be stored."""
    if result_json and result_json.startswith(UNSTORABLE):
        why = result_json.removeprefix(UNSTORABLE).removesuffix(".")
        raise ResultPayloadError(f"Job #{job_id} is done, but its result was not stored: {why}.")
    return result_json or "null"
