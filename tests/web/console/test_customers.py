"""The console in a browser, as a domain's admin and as a user."""

import pytest

from tests.support.clients.console import OTHER, USER, from_
from tests.support.messages import mail

pytestmark = pytest.mark.trial


@pytest.fixture
def log_in_as(console):
    """The operator makes the token on the Tokens page."""

    def log_in(who):
        console.open("/tokens")
        console.page.get_by_label("For").fill(who)
        console.press("Make a token")
        token = console.text("#new-token")
        console.press("Log out")
        console.page.get_by_label("Your token").fill(token)
        console.press("Log in")
        assert console.text("#scope") == who

    yield log_in
    console.page.context.clear_cookies()


def test_a_domains_admin_finds_reports_and_sets_a_rule(console, log_in_as):
    console.deliver(mail.message(subject="Ours"), USER, "eve@elsewhere.example")
    console.deliver(mail.message(subject="Theirs"), "eve@elsewhere.example")
    log_in_as("@example.org")
    assert console.texts("header nav a") == ["Overview", "Messages", "Users", "Rules"]
    assert (console.text("#total"), console.texts("#readiness, .findings")) == ("1", [])
    console.open("/messages")
    assert console.texts(".subject") == ["Ours"]
    console.follow(console.page.locator(".row"))
    console.press("Spam")
    assert console.text("#recipients") == USER
    assert console.text("#reports td:first-child").startswith(f"{USER} reported this message")
    console.press("Undo")
    assert console.texts("#reports") == []
    console.open("/rules")
    console.page.get_by_label("Sender", exact=True).fill("@pest.example")
    console.press("Add rule")
    assert console.texts("#rules .for") == ["@example.org"]
    console.get("/v1/tokens", "DELETE", **{"for": "@example.org"})
    console.open("/rules")
    assert console.text("h1") == "Log in"


def test_a_user_rescues_allows_and_blocks(console, log_in_as):
    spam = from_("Shop <news@shop.example>", mail.SPAMS[0])
    console.deliver(spam, USER)
    console.deliver(mail.SPAMS[1], OTHER)
    console.deliver(mail.HAMS[0], USER)
    log_in_as(USER)
    assert console.texts("header nav a") == []
    assert console.text(".junk .why").startswith("This message was taken for spam, mainly because")
    console.press("Not spam")
    assert [each["label"] for each in console.get(f"/v1/users/{USER}")["reports"]] == ["ham"]
    console.press("Undo “Not spam”")
    assert console.get(f"/v1/users/{USER}")["reports"] == []
    for button, reason in ("Always allow", "allowed"), ("Block", "blocked"):
        console.press(button, console.page.locator(".junk").last)
        assert console.get(f"/v1/messages/{console.deliver(spam, USER)}")["reason"] == reason
    console.press("Remove")
    console.page.get_by_label("Sender", exact=True).fill("no address")
    console.press("Add rule")
    assert console.text(".notice.bad").startswith("Nothing was changed")
    assert console.get("/v1/rules")["total"] == 0
