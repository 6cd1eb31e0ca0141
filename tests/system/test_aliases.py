"""`aliases_file` in the daemon, and what each placement makes of mail to an alias."""

import re
import signal
from functools import partial

from tests.support.basics import free_port, until
from tests.support.clients import smtp
from tests.support.messages.letters import letter
from tests.support.messages.mail import crlf
from tests.support.servers.mail_servers import Postfix, needs, recipes
from tests.support.servers.sink import Sink

ANN, BOB, CY, SALES, INFO = (f"{name}@example.org" for name in "ann bob cy sales info".split())
PEST = "pest@far.example"


def test_every_worker_follows_the_file_and_keeps_the_map_when_it_goes(start, tmp_path):
    virtual = tmp_path / "virtual"
    virtual.write_text(f"{INFO} {BOB}\n")
    daemon = start(aliases_file=str(virtual), workers=2)
    daemon.run("block", PEST, "--for", ANN)

    def reasons():
        return {daemon.classify(letter(PEST), user=INFO)["reason"] == "blocked" for _ in range(10)}

    assert reasons() == {False}
    virtual.write_text(f"{INFO} {ANN}\nlonely@example.org\n")
    until(lambda: len(daemon.events("aliases_read")) == 2)
    assert reasons() == {True}
    assert "line 2 has no address" in daemon.run("doctor", status=1).stdout
    virtual.unlink()
    until(lambda: [each["of"] for each in daemon.events("outage_start")] == ["aliases_file"] * 2)
    assert reasons() == {True}
    assert daemon.metrics()['nbfilter_errors_total{source="aliases_file"}'] >= 2
    assert "No such file" in daemon.run("serve", status=2).stderr

    (other := tmp_path / "other").write_text(f"{INFO} {BOB}\n")
    for name, event in (f"hash:{other}", "reload_failed"), (str(other), "reloaded"):
        daemon.configure(aliases_file=name)
        daemon.process.send_signal(signal.SIGHUP)
        until(partial(daemon.events, event))
    assert "without hash:" in daemon.events("reload_failed")[0]["cause"]
    until(lambda: reasons() == {False})


def test_only_at_delivery_does_each_user_of_an_alias_get_their_own_verdict(start, keep, tmp_path):
    needs("postfix", root=True)
    virtual = tmp_path / "virtual"
    virtual.write_text(f"{SALES} {ANN}, {BOB}\n{INFO} {ANN}\n{CY} {CY}, {BOB}\n")
    (line,) = recipes("rules.md", "Aliases", "toml")
    assert line == 'aliases_file = "/etc/postfix/virtual"\n'
    mailbox, lmtp, milter = keep(Sink(lmtp=True)), free_port(), free_port()
    daemon = start(
        aliases_file=str(virtual),
        listen=f"lmtp://127.0.0.1:{lmtp}",
        next_hop=mailbox.url,
        milter=f"127.0.0.1:{milter}",
    )
    daemon.run("block", PEST, "--for", ANN)
    daemon.run("block", PEST, "--for", CY)
    daemon.run("thresholds", "--for", BOB, "--mode", "off")

    def tagged(placement, port):
        maps = {"virtual_alias_maps": f"texthash:{virtual}"}
        postfix = keep(
            Postfix(placement, port, 0, f"lmtp:inet:127.0.0.1:{mailbox.port}", settings=maps)
        )
        found = []
        for alias, copies in (INFO, 1), (SALES, 2), (CY, 2):
            assert smtp.send(postfix.port, crlf(letter(PEST)), to=[alias])[:3] == "250"
            until(lambda: sum(len(each.rcpts) for each in mailbox.messages) == copies)  # noqa: B023
            spam = [each for each in mailbox.messages if b"X-Spam-Flag: YES" in each.data]
            found.append(
                [re.search("<(.*?)>", to.decode())[1] for each in spam for to in each.rcpts]
            )
            mailbox.messages.clear()
        return found

    assert tagged("milter", milter) == [[ANN], [], []]
    assert tagged("at-delivery", lmtp) == [[ANN], [ANN], [CY]]
