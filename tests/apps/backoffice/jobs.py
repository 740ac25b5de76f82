from django_jobs import Event, Fail, Limit, current_job, job


@job
def note(event: Event):
    pass


@job
def echo(value=None):
    return value


@job(max_attempts=1)
def bill(customer):
    if not customer.vat_number:
        raise ValueError(f"{customer.name} has no VAT number")


@job
def refuse(reason):
    raise Fail(reason)


@job
def log_in(user, password):
    current_job().step("fetch_token", lambda: "from-the-step")
    current_job().step("greet", lambda: f"hello {user}")
    return {"session_key": "from-the-result", "sent": f"{user}:{password}"}


@job(ordered=True, key="{key}")
def in_turn(key):
    pass


@job(limit=Limit("backoffice", concurrency=1))
def limited():
    pass


@job(backoff=3600)
def flaky():
    raise ConnectionError("The bank is down.")


@job(limit=Limit("bank", breaker=1), backoff=0)
def guarded():
    raise ConnectionError("The bank is down.")


@job(fair_by="{team}")
def export(team):
    pass


@job
def approve():
    current_job().wait_for("approved")


@job(expires=60)
def perishable():
    pass


@job
def nap():
    current_job().sleep("nap", 3600)
