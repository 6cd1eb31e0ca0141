"""How long the package and `nbfilter setup` take, with 10 mailboxes and 2,000 messages.

It needs root, and runs in a container. The package's Debian dependencies are already there.
"""

import time

from tests.support.messages import mail
from tests.support.servers.debian import RELEASES, Debian, package


def main():
    deb = package()
    for release in RELEASES:
        with Debian(release) as machine:
            machine.add_virtual_users(mail.shuffled("spamassassin")[:2000])
            started = time.monotonic()
            machine.install(deb)
            installed = time.monotonic()
            said = machine.shell("nbfilter setup --yes")
            seconds = installed - started, time.monotonic() - installed
        print(f"{release}: {seconds[0]:.0f} s to install, {seconds[1]:.0f} s to set up")
        print(*(line for line in said.splitlines() if "it tagged" in line))


if __name__ == "__main__":
    main()
