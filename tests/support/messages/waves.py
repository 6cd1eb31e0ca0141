"""A phish as each victim gets it, and a newsletter that a phish might copy. Model-labelled."""

from tests.support.messages import mail
from tests.support.messages.letters import letter

PITCH = (
    "your mailbox has reached its storage limit and incoming messages are being held back. To "
    "release them and keep your account active, please confirm your password in one day through "
    "our secure portal. Accounts that remain unconfirmed will be closed, and their contents lost."
)
NEWS = (
    "This week at the nursery we are potting tulips, pruning old apple trees and taking orders for "
    "bare root roses. Members get a tenth off compost until Sunday, when the greenhouse opens late "
    "for our lantern walk. Bring boots, because the lower field is still very muddy."
)


def written(author, subject, body, dmarc=None):
    return letter(author, mail.message(body, subject), dmarc)


def phish(name, author=None, dmarc=None, link="portal.example", subject="Mailbox full", filler=""):
    body = f"Dear {name},\n{PITCH}\nhttps://{name}.{link}/t/{name[::-1]}17\n{filler}"
    return written(author or f"desk@{name}-help.example", subject, body, dmarc)


def newsletter(name, author="news@nursery.example", dmarc=None, link="nursery.example"):
    return written(
        author, "Autumn news", f"Hello {name},\n{NEWS}\nhttps://www.{link}/{name}", dmarc
    )
