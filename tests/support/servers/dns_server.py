"""A private Unbound on loopback. It holds the root zone itself, and may ask no other server."""

import re
import signal
import subprocess
from pathlib import Path

import dns.exception
import dns.message
import dns.query
import dns.rcode

from tests.support.basics import free_port, is_listening, until
from tests.support.servers.mail_servers import needs, open_folder

SILENT, REFUSING = "silent.example", "refusing.example"
"""Questions about these and their subdomains get no answer, or an error."""

_ROOT_ZONE = """$TTL 300
. SOA ns.example. hostmaster.example. 1 3600 600 86400 300
. NS ns.example.
"""
_CONFIG = """server:
    interface: 127.0.0.1@{port}
    do-ip6: no
    do-not-query-address: 0.0.0.0/0
    username: ""
    chroot: ""
    pidfile: ""
    use-syslog: no
    logfile: "{folder}/log"
    log-queries: yes
    module-config: "iterator"
    unblock-lan-zones: yes
{troubles}
auth-zone:
    name: "."
    zonefile: "{folder}/zone"
    for-upstream: {has_zone}
    for-downstream: no
    fallback-enabled: no
"""
_TROUBLES = {
    "silence": 'local-zone: "." deny',
    "REFUSED": 'local-zone: "." refuse',
    "SERVFAIL": 'forward-zone: name: "." forward-addr: 127.0.0.1',  # which it may not ask
}
_SILENCE_SECONDS = 0.5


def txt(name, text, ttl=300):
    """A line of a zone, with the text cut into strings as DNS wants it."""
    strings = " ".join(f'"{piece}"' for piece in re.findall(".{1,250}", text))
    return f"{name}. {ttl} TXT {strings}"


class DnsServer:
    """`records` are lines of a zone file. `address` is what the setting `resolver` takes."""

    def __init__(self, *records, silent=(), refusing=()):
        needs("unbound")
        self._folder, port = open_folder(), free_port()
        folder = Path(self._folder.name)
        self.address, self._log = f"127.0.0.1:{port}", folder / "log"
        troubles = [f'local-zone: "{name}." deny' for name in (SILENT, *silent)]
        troubles += [f'local-zone: "{name}." refuse' for name in (REFUSING, *refusing)]
        self._port, self._troubles = port, troubles
        self._configure("NOERROR")
        (folder / "zone").write_text(_ROOT_ZONE + "\n".join(records) + "\n")
        self._process = subprocess.Popen(["unbound", "-d", "-c", folder / "config"])
        until(lambda: is_listening(port) or self._process.poll() is not None)
        assert self._process.poll() is None, f"unbound did not start: {self._log.read_text()}"

    def _configure(self, outcome):
        folder = Path(self._folder.name)
        troubles = "\n".join([*self._troubles, _TROUBLES.get(outcome, "")])
        has_zone = "no" if outcome == "SERVFAIL" else "yes"
        config = _CONFIG.format(
            port=self._port, folder=folder, troubles=troubles, has_zone=has_zone
        )
        (folder / "config").write_text(config)

    def _outcome(self):
        question = dns.message.make_query(".", "SOA")
        try:
            answer = dns.query.udp(question, "127.0.0.1", _SILENCE_SECONDS, self._port)
        except dns.exception.Timeout:
            return "silence"
        return dns.rcode.to_text(answer.rcode())

    def answer_all_with(self, outcome):
        """From now on: silence, REFUSED, SERVFAIL, or NOERROR for the usual answers."""
        self._configure(outcome)
        self._process.send_signal(signal.SIGHUP)
        until(lambda: self._outcome() == outcome)

    def questions(self):
        """All that it was asked so far, each as `name TYPE`."""
        asked = re.findall(r"info: 127\.0\.0\.1 (\S+)\. (\w+) IN$", self._log.read_text(), re.M)
        return [" ".join(question) for question in asked]

    def close(self):
        self._process.kill()
        self._process.wait()
        self._folder.cleanup()
