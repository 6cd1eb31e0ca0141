"""How long `retract` takes in a large mailbox, and in many mailboxes. Needs root and Dovecot.

python -m benchmarks.retracting [--messages 100000] [--users 200]
"""

import argparse
import os
import subprocess
import time
from contextlib import closing
from functools import partial

from nbfilter.retraction.imap import MovableImap
from nbfilter.retraction.maildir import MovableMaildir
from nbfilter.sources.folder_roles import FolderRoles
from nbfilter.sources.mailboxes.doveadm import Doveadm
from tests.support.messages import mail
from tests.support.retracting import Site, phish, stamped
from tests.support.servers.dovecot import Dovecot
from tests.support.servers.redis_server import RedisServer

_LONG_AGO = 1_700_000_000


def fill(top, raw, others):
    for part in "cur", "new", "tmp":
        (top / part).mkdir(parents=True)
    for number in range(others):
        path = top / "cur" / f"{_LONG_AGO}.M{number}.host:2,S"
        path.write_bytes(mail.message())
        os.utime(path, (_LONG_AGO, _LONG_AGO))
    (top / "new" / f"{int(time.time())}.M0.host").write_bytes(stamped(raw))


def measure(title, redis, dovecot, users, others):
    raw, home, doveadm = (
        phish(title),
        dovecot.folder / "home",
        Doveadm(dovecot.folder / "dovecot.conf"),
    )
    for user in users:
        fill(home / user / "Maildir", raw, others)
    subprocess.run(["chown", "-R", "nobody:", home], check=True)
    for user in users:  # so that Dovecot has its index, as it does of a mailbox in use
        with dovecot.login(f"{user}@example.org") as imap:
            imap.select_folder("INBOX")
            imap.search("SINCE 1-Jan-2026")
    ways = {
        "doveadm": lambda user: partial(MovableImap, f"{user}@example.org", doveadm.connect),
        "maildirs": lambda user: partial(
            MovableMaildir, f"{user}@example.org", f"{home}/{user}/Maildir"
        ),
    }
    mail_id = Site(redis, None).passed(raw, *users)
    for name, way in ways.items():
        site = Site(redis, lambda way=way: [way(user)(FolderRoles(), 10**7) for user in users])
        started = time.monotonic()
        moved = [*site.retract(mail_id).values()].count("moved")
        print(f"{title}, --{name}: moved {moved} in {time.monotonic() - started:.1f} s", flush=True)
        site.retract(mail_id, undo=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--messages", type=int, default=100_000)
    parser.add_argument("--users", type=int, default=200)
    given = parser.parse_args()
    with closing(RedisServer()) as redis, closing(Dovecot()) as dovecot:
        measure(f"{given.messages:,} messages", redis, dovecot, ["large"], given.messages)
        users = [f"user{number}" for number in range(given.users)]
        measure(f"{given.users:,} mailboxes", redis, dovecot, users, 10)


if __name__ == "__main__":
    main()
