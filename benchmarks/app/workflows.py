from benchmarks.app.jobs import returns
from benchmarks.app.models import Plain
from benchmarks.engines import CHILDREN, STEPS, note
from django_jobs import current_job, job


@job
def steps():
    note("start")
    for number in range(STEPS):
        current_job().step(f"step {number}", int, number)
    note("end")


@job
def sleep():
    current_job().sleep("nap", 0.01)


@job
def signal():
    note("start")
    current_job().wait_for("go")
    note("end")


@job
def gather(count=CHILDREN):
    note("start")
    current_job().gather("children", map(returns.prepare, range(count)))
    note("end")


@job
def resume(count):
    for number in range(count):
        current_job().step(f"step {number}", int, number)
    current_job().wait_for("go")
    note("end")


@job
def each():
    note("start")
    for _ in current_job().each("rows", Plain.objects.all()):
        pass
    note("end")
