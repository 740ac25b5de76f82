import pytest

from django_jobs import Event
from django_jobs.store.failure_hash import pattern_of, record_names_in

pytestmark = pytest.mark.once


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("Order 17 has no address.", "Order 404 has no address."),
        ("No charge ch_3Mx9Qa for ada@example.com", "No charge ch_77Zzb for bob@example.org"),
        ("Lead 0f8fad5b-d9cb-469f-a165-70867728950e", "Lead 7c9e6679-7425-40de-944b-e07fc1f90ae7"),
        ("404 Not Found: https://crm.example/a/1?x=y", "404 Not Found: https://crm.example/b"),
        ("Timed out after 1.5 s at 2026-01-02T10:00", "Timed out after 30 s at 2027-03-04T11:30"),
        ("Key (name)=(Ada) already exists.", "Key (name)=(Bob Smith) already exists."),
        ("No such file: '/tmp/tmpabc/a.pdf'", "No such file: '/tmp/tmpxyz/b.pdf'"),
        ("Missing products [1, 2, 3]", "Missing products [77]"),
        ("KeyError: 404", "KeyError: 17"),
    ],
)
def test_ids_and_the_like_make_no_difference(one, other):
    assert pattern_of(one) == pattern_of(other)


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("No VAT number", "No address"),
        ("Card has expired", "Token has expired"),
        ("HTTPError: HTTP 404", "HTTPError: HTTP 503"),
        ("HTTPError: 404", "HTTPError: 503"),
        ("The CRM answered 404 for lead 7.", "The CRM answered 503 for lead 7."),
        ("ApiError: status_code=401", "ApiError: status_code=429"),
        ("OSError: [Errno 104]", "OSError: [Errno 111]"),
        ("KeyError: 'email'", "KeyError: 'phone'"),
        ("No answer from https://crm.example/x", "No answer from https://bank.example/x"),
    ],
)
def test_reasons_and_error_codes_do(one, other):
    assert pattern_of(one) != pattern_of(other)


def test_a_records_name_is_left_out_but_not_its_status_or_a_stored_reason():
    def pattern(message, **data):
        return pattern_of(message, record_names_in(message, [Event("create", "a.b", 1, data)]))

    assert pattern("Café (Ada) has no VAT number", name="Café (Ada)") == "* has no VAT number"
    assert pattern("The payment was declined", status="declined") == "The payment was declined"
    assert pattern("Refused: Card expired", note="Card expired") == "Refused: Card expired"
