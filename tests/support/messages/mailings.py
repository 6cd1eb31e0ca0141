"""A newsletter and a phish, each personalised for its reader. Model-labelled."""

from tests.support.messages import mail

CHECKED = {"authserv_ids": ("mx.host.example",)}
"""The settings under which their results count."""
_RESULTS = "Authentication-Results: mx.host.example; dmarc={} header.from={}\n"
_RECEIVED = (
    "Received: from out.example (out.example [203.0.113.9])\n"
    "\tby mx.host.example (Postfix) with ESMTPS id 4C1D2E3F4A\n"
)
_ISSUES = [
    "Tulip bulbs go into the ground now, twice as deep as they are tall. Rake fallen leaves into "
    "a wire cage and leave them until they crumble. Lift dahlias once frost has blackened them.",
    "Prune apple trees while they are bare, and burn any cankered wood. Sharpen your spade, oil "
    "its handle, and wash pots so that slugs find nowhere to shelter before spring arrives.",
    "Sow broad beans under glass, three to a pot. Chit early potatoes on a cool windowsill. "
    "Cover rhubarb with a bucket if you like pale sweet stalks in about six weeks.",
]


def _mailing(author, to, subject, text, dmarc, is_forged=False):
    results = _RESULTS.format(dmarc, author.rpartition("@")[2]) if dmarc else ""
    top = _RECEIVED + results if is_forged else results + _RECEIVED
    head = f"From: {author}\nTo: {to}\nSubject: {subject}\nMessage-ID: <{len(text)}.{to}>\n"
    return mail.crlf(f"{top}{head}\nDear {to.partition('@')[0]},\n\n{text}\n".encode())


def newsletter(to, issue=0, dmarc="pass", author="news@greenleaf.example", is_forged=False):
    """With `is_forged`, the sender wrote the results."""
    subject = " ".join(_ISSUES[issue].split()[:5])
    text = f"{_ISSUES[issue]}\n\nGreenleaf Nursery: https://greenleaf.example/offers"
    return _mailing(author, to, subject, text, dmarc, is_forged)


def phish(to, author="desk@parcel-notice.example", dmarc=None):
    text = (
        "The courier could not leave parcel 7741 at reception on Tuesday. Choose another slot at "
        "https://parcel-notice.example/slot before Friday, or it goes back to the depot."
    )
    return _mailing(author, to, "Parcel 7741 waits at the depot", text, dmarc)
