"""The console, in a real browser."""

import re

import pytest
from playwright.sync_api import expect

from tests.support import mail
from tests.support.browser import browser_page, log_in
from tests.support.daemon import TOKEN

HOSTILE = '<script>document.title="owned"</script><img src=x onerror=alert(1)>'


@pytest.fixture
def page():
    with browser_page() as opened:
        yield opened


def test_the_operators_round(daemon, page):
    daemon.teach_samples()
    for raw in (mail.NEW_SPAM, mail.NEW_HAM, mail.message(subject=HOSTILE + "x" * 200)):
        daemon.send(raw)
    requests, problems = [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("console", lambda note: problems.append(note.text))
    base = log_in(page, daemon)
    expect(page.locator("#total")).to_have_text("3")
    expect(page.locator("#readiness")).to_contain_text("Tagging")
    assert page.locator("rect.spam").count() == page.locator("line.threshold").count() == 2

    page.get_by_role("link", name="Messages", exact=True).click()
    expect(page.locator(".subject").first).to_contain_text(HOSTILE)
    assert page.locator("main script, main img").count() == 0
    page.get_by_label("Search").fill("GIFT card")
    page.get_by_role("button", name="Search").click()
    expect(page.locator(".row")).to_have_count(1)
    page.locator(".row").click()
    expect(page.locator(".evidence tbody tr")).to_have_count(12)
    for button, lesson, totals in [
        ("Not spam", "ham, from the operator", {"spam": 12, "ham": 13}),
        ("Spam", "spam, from the operator", {"spam": 13, "ham": 12}),
        ("Undo", "none", {"spam": 12, "ham": 12}),
    ]:
        page.get_by_role("button", name=button, exact=True).click()
        expect(page.locator("#lesson")).to_have_text(lesson)
        assert daemon.stats()["messages"] == totals

    detail = page.url
    page.get_by_role("link", name="Check").click()
    page.locator("#message").fill(mail.NEW_SPAM.decode() + "</textarea>" + HOSTILE)
    page.get_by_role("button", name="Check").click()
    expect(page.locator("#result .badge")).to_have_text("spam")
    assert page.locator("main script, main img").count() == 0

    page.set_viewport_size({"width": 360, "height": 700})
    for url in (f"{base}/?span=week", f"{base}/messages", detail, f"{base}/check"):
        page.goto(url)
        assert page.evaluate("document.documentElement.scrollWidth") <= 360, url
    page.get_by_role("button", name="Log out").click()
    page.goto(f"{base}/messages")
    assert page.url == f"{base}/login"
    assert ([url for url in requests if not url.startswith(base)], problems) == ([], [])


def test_a_login_is_needed_and_other_sites_are_refused(daemon, sink, page):
    daemon.send(mail.NEW_SPAM)
    target = f"/messages/{sink.messages[0].id}"
    for method, path in ("GET", "/"), ("GET", "/messages"), ("GET", target), ("POST", target):
        assert daemon.request(method, path, token=None) == (303, "")
    for wrong in ("wrong", (daemon.data_dir / "report-token").read_text()):
        assert daemon.request("POST", "/login", f"token={wrong}", token=None)[0] == 403
    log_in(page, daemon)
    (cookie,) = page.context.cookies()
    assert (cookie["httpOnly"], cookie["sameSite"], TOKEN in cookie["value"]) == (
        True,
        "Strict",
        False,
    )
    session = {"Cookie": f"{cookie['name']}={cookie['value']}"}
    key = re.search(r'name="form_key" value="(\w+)"', page.content())[1]

    def post(body, headers):
        return daemon.request("POST", target, body, token=None, headers=headers)[0]

    assert post("label=spam", session) == 403
    assert post(f"label=spam&form_key={key}", session | {"Sec-Fetch-Site": "same-site"}) == 403
    assert daemon.request("GET", "/v1/stats", token=None, headers=session)[0] == 401
    assert (
        daemon.request("GET", "/", headers={"Cookie": session["Cookie"].replace("=", "=9")})[0]
        == 303
    )
    assert daemon.stats()["messages"]["spam"] == 0
    assert post(f"label=spam&form_key={key}", session) == 303
    assert daemon.stats()["messages"]["spam"] == 1


def test_history_can_be_turned_off(start, redis, page):
    daemon = start(history_size=0)
    daemon.send(mail.NEW_SPAM)
    base = log_in(page, daemon)
    expect(page.locator("#total")).to_have_text("1")
    page.goto(f"{base}/messages")
    expect(page.locator(".empty")).to_contain_text("turned off")
    assert redis.client.keys("*history*") == []
