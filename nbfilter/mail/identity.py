"""A message's id: the same before and after delivery, and not the sender's to choose.

Its first part covers the body and the subject; its second, the other headers that tell one
sending from another. An MTA may rewrite or invent those, so a delivered copy takes the id from
our stamp, provided that the first part proves the stamp to be about this message.
"""

import hashlib
import re

from nbfilter.mail.headers import Field, first

ID_PATTERN = re.compile(r"[0-9a-f]{32}")
_CONTENT_DIGITS = 24
_SENDING_FIELDS = ("from", "to", "date", "message-id")
_STAMP_ID = re.compile(rb"\bid=([0-9a-f]{32})\b")
_SLICE_BYTES = 1 << 19

# Delivery folds lines and changes their endings; mbox adds ">"; IMAP turns NUL into 0x80.
_CHANGED_IN_DELIVERY = b" \t\r\n\x0b\x0c>\x00\x80"


def identify(
    fields: list[Field], subject: str, raw: bytes, body_start: int
) -> tuple[str, list[Field]]:
    """Return the id, and the fields that the message had when the proxy saw it."""
    digest = hashlib.sha256("".join(subject.split()).encode(errors="replace") + b"\n")
    for start in range(body_start, len(raw), _SLICE_BYTES):
        digest.update(raw[start : start + _SLICE_BYTES].translate(None, _CHANGED_IN_DELIVERY))
    content = digest.hexdigest()[:_CONTENT_DIGITS]
    for position, (name, value) in enumerate(fields):
        stamp = _STAMP_ID.search(value) if name == "x-nbfilter" else None
        if stamp and stamp[1].decode().startswith(content):
            return stamp[1].decode(), fields[position + 1 :]
    sending = b"\n".join(
        [first(fields, name).translate(None, _CHANGED_IN_DELIVERY) for name in _SENDING_FIELDS]
    )
    return (content + hashlib.sha256(sending).hexdigest())[:32], fields
