"""The CPU for one verdict over HTTP: nbfilter beside Rspamd, each with its Redis."""

import argparse
import ctypes
import random
import shutil
import socketserver
import statistics
import subprocess
import threading
from contextlib import ExitStack, closing
from pathlib import Path

import dns.message
import dns.rcode

from benchmarks import load, peers
from benchmarks.newsletters import newsletter
from tests.support.basics import until
from tests.support.messages import mail

CLONE_NEWNET = 0x40000000


class NoSuchName(socketserver.DatagramRequestHandler):
    def handle(self):
        answer = dns.message.make_response(dns.message.from_wire(self.packet), True)
        answer.set_rcode(dns.rcode.NXDOMAIN)
        self.wfile.write(answer.to_wire())


def leave_the_network():
    """From now on there is only a loopback of our own, with a DNS server that knows no name."""
    assert ctypes.CDLL(None).unshare(CLONE_NEWNET) == 0, "this needs root"
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    server = socketserver.UDPServer(("127.0.0.1", 53), NoSuchName)
    threading.Thread(target=server.serve_forever, daemon=True).start()


class RspamdInChroot(peers.Rspamd):
    """The Rspamd of another Debian release, in a folder that debootstrap has filled."""

    def __init__(self, root):
        self._root = root
        super().__init__()

    def launch(self, command):
        self._home_inside = self._root / self.home.relative_to("/")
        shutil.copytree(self.home, self._home_inside)
        config = self._home_inside / "conf"  # Debian 13 keeps the list of suffixes elsewhere
        config.write_text(config.read_text().replace("share/rspamd/eff", "share/publicsuffix/eff"))
        super().launch(["chroot", self._root, *command])

    def close(self):
        super().close()
        shutil.rmtree(self._home_inside)


class RspamdAsPackaged(RspamdInChroot):
    """With all its rules and modules, but only our one worker. Call leave_the_network first."""

    def launch(self, command):
        config, local = self.home / "conf", self.home / "local.d"
        packaged = (self._root / "etc/rspamd/rspamd.conf").read_text().partition('\nworker "')[0]
        config.write_text("".join([packaged, *config.read_text().partition('\nworker "')[1:]]))
        local.mkdir()
        (local / "redis.conf").write_text(f'servers = "127.0.0.1:{self.redis.port}";')
        (local / "options.inc").write_text('dns { nameserver = ["127.0.0.1"]; }')
        places = [f"--var={name}={self.home}" for name in ("RUNDIR", "LOGDIR", "LOCAL_CONFDIR")]
        super().launch([*command, *places])
        log = self._home_inside / "rspamd.log"  # it is slower until it has compiled its rules
        until(lambda: "regexps has been loaded" in log.read_text(), 600)


def kinds_of_mail(count):
    real, dice = load.real_mail(), random.Random(1)
    short = [raw for raw in real if len(raw) < 4000]
    wordy = [raw for raw in real if len(raw) > 6000]
    return {
        "spamassassin": real[:count],
        "HTML of 40 kB": [newsletter(raw, dice) for raw in wordy[: count // 3]],
        "500 kB attachment": [load.sized(raw, 500_000) for raw in short[: count // 6]],
    }


def start_rspamd(stack, root, as_packaged):
    in_chroot = RspamdAsPackaged if as_packaged else RspamdInChroot
    rspamd = stack.enter_context(closing(in_chroot(root) if root else peers.Rspamd()))
    for label, raw in mail.corpus("spamassassin"):
        rspamd.teach(raw, label == "spam", 0)
    assert rspamd.score(next(raw for label, raw in mail.corpus("spamassassin") if label == "spam"))
    prefix = ["chroot", root] if root else []
    version = subprocess.check_output([*prefix, "rspamd", "--version"], text=True).split()[3]
    return load.Target(f"Rspamd {version}", rspamd.port, rspamd.pids, load.RspamdHttp)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rspamd-root", type=Path, help="run Rspamd in this chroot; needs root")
    parser.add_argument("--as-packaged", action="store_true", help="all its rules, not only Bayes")
    parser.add_argument("--messages", type=int, default=900, help="in a round; fewer if large")
    parser.add_argument("--rounds", type=int, default=5, help="the median is shown")
    arguments = parser.parse_args()
    if arguments.as_packaged:
        if not arguments.rspamd_root:
            parser.error("--as-packaged needs --rspamd-root")
        leave_the_network()
    with ExitStack() as stack:
        rspamd = start_rspamd(stack, arguments.rspamd_root, arguments.as_packaged)
        sink = stack.enter_context(load.bare("sink"))
        daemon, proxy = stack.enter_context(load.nbfilter(sink.port))
        ours = proxy._replace(port=daemon.http_port, protocol=load.Classify)
        print(f"mail | mean kB | nbfilter, CPU ms | {rspamd.name}, CPU ms | ratio | its range")
        for name, messages in kinds_of_mail(arguments.messages).items():
            # Taking turns, so that a slow spell of the machine falls on both alike.
            rounds = [
                [load.measure(target, messages).cpu_ms for target in (ours, rspamd)]
                for _ in range(arguments.rounds)
            ]
            our_ms, their_ms = map(statistics.median, zip(*rounds, strict=True))
            ratios = [mine / theirs for mine, theirs in rounds]
            print(
                f"{name} | {statistics.mean(map(len, messages)) / 1000:.0f} | {our_ms:.2f} | "
                f"{their_ms:.2f} | {statistics.median(ratios):.2f} | "
                f"{min(ratios):.2f} to {max(ratios):.2f}",
                flush=True,
            )


if __name__ == "__main__":
    main()
