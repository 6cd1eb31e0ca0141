"""The banner for a braked login, and its button."""

from tests.support.basics import free_port, until
from tests.support.clients.console import HOSTILE, Console
from tests.support.clients.milter import MilterClient
from tests.support.messages import mail


def test_a_banner_leads_to_the_mail_and_releases_the_login(page, start, redis, sink):
    port = free_port()
    daemon = start(milter=f"127.0.0.1:{port}", brake="hold", brake_recipients=1)
    console = Console(page, daemon, redis, sink).reset()

    def send(login, subject):
        with MilterClient(port) as client:
            macros = f"{{auth_authen}}\0{login}\0".encode()
            return client.send(mail.message(subject=subject), macros=macros).reply

    for login in ("ann@example.org", f"{HOSTILE}x"):
        assert send(login, "Private") == "continue"
        assert send(login, "Stopped") == "nbfilter has braked this login"
    until(lambda: console.get("/v1/messages")["total"] == 4)
    console.open("/")
    assert console.text("#outgoing") == "2 outgoing"
    assert (len(console.texts(".brake")), page.locator(".brake img, .brake script").count()) == (
        2,
        0,
    )
    banner = page.locator(".brake", has_text="ann@example.org is braked")
    console.follow(banner.get_by_role("link", name="See its mail"))
    assert console.texts(".row .subject") == ["Stopped", "(subject not kept)"]
    assert all("outgoing" in row for row in console.texts(".row"))
    console.follow(page.locator(".row").first)
    assert "It is outgoing mail" in console.text("main")
    console.press("Release", within=banner)
    notice = console.text("[role=status]")
    assert "ann@example.org is released" in notice
    assert "--held ann@example.org --spam | postsuper -d - hold deferred" in notice
    console.press("Release")
    assert (console.texts(".brake"), console.complaints) == ([], [])
    assert send("ann@example.org", "Again") == "continue"
    assert daemon.events("released")[0]["login"] == "ann@example.org"
