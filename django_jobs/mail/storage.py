"""Keeping a message's bytes beside its job."""

from django_jobs.db.connection import CHUNK_BYTES, write_transaction
from django_jobs.models.mail import MailChunk


def save(job_id: int, data: bytes) -> None:
    """One statement for each chunk, in the caller's transaction."""
    for number, start in enumerate(range(0, len(data), CHUNK_BYTES)):
        chunk = MailChunk(job_id=job_id, number=number, data=data[start : start + CHUNK_BYTES])
        MailChunk.objects.bulk_create([chunk])


def load(job_id: int) -> bytes:
    """Empty once the message has been sent."""
    chunks = MailChunk.objects.filter(job=job_id).order_by("number")
    return b"".join(chunks.values_list("data", flat=True))


def replace(job_id: int, data: bytes) -> None:
    with write_transaction():
        delete(job_id)
        save(job_id, data)


def delete(job_id: int) -> None:
    MailChunk.objects.filter(job=job_id).only("pk").delete()
