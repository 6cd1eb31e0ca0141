"""Plain words for each kind of feature, and for each part of a score."""

from collections.abc import Callable

from nbfilter.classifier.scoring.verdict import GTUBE_VERDICT

PARTS = {
    "sender": "signs of who really sent it",
    "headers": "its origin and headers",
    "subject": "its subject and sender's name",
    "text": "its wording",
    "links": "its links",
    "markup": "its layout and attachments",
    "passage": "one passage that reads like spam",
    "document_text": "the wording of an attached document",
    "documents": "the links and the make of an attached document",
    "known_document": "an attached document that was reported as spam before",
    "known_sender": "coming from a sender whose mail has been good",
    "good_domain": "coming, verified, from a company whose mail has been good",
    "verified": "coming from a verified sender, while the filter knows little of such mail",
    "wrote_to_sender": "coming, verified, from an address to which the recipient had written",
    "wrote_to_company": "coming, verified, from a company to which the recipient had written",
    "own_letter": "being a notice about a message that the recipient sent",
    "forgery": "a sign of forgery",
    "like_correspondent": "a sender's domain that imitates one to which the recipient had written",
    "like_good_domain": "a sender's domain that imitates one whose mail has been good",
    "user_reports": "the user's own reports",
    "gtube": "the GTUBE test string",
    "prior": "the share of spam among the lessons",
    "allowed": "an allow rule",
    "blocked": "a block rule",
    "correspondent": "being a reply from a correspondent",
    "notice": "being a notice about a message that the recipient sent",
    "unfiltered": "filtering being turned off",
}

SIGNS = {
    "trick:invisible": "invisible characters inside words",
    "trick:look-alike": "letters that imitate other letters",
    "trick:reversed": "text that is written backwards and shown turned round",
    "trick:split-word": "words that are split by markup",
    "trick:misleading-link": "a link that shows one site and leads to another",
    "trick:double-extension": "an attachment whose name has two endings",
    "mime:bad-parameter": "a malformed MIME header",
    "mime:two-boundaries": "parts that mail programs may split in different ways",
    "mime:too-many-parts": "more parts than nbfilter reads",
    "mime:too-deep": "parts nested more deeply than nbfilter reads",
    "mime:too-much-text": "more text than nbfilter reads",
    "mime:too-many-words": "more different words than nbfilter reads",
    "mime:costly-page": "HTML that is too intricate to read in full",
    "mime:over-cap": "a message too costly to read in full, so only its plain text was read",
    "mime:encrypted-zip": "a zip file with a password",
    "mime:unreadable-zip": "a zip file that cannot be opened",
    "document:attached": "an attached document",
    "document:password": "a document that needs a password",
    "document:script": "a document with a script or a macro",
    "document:no-text": "a document with a page that has no text, such as a scan",
    "document:unreadable": "a document that is damaged",
    "document:over-cap": "a document that was too costly to read, or one of too many",
    "impersonation:address-in-name": "an address in the sender's name that is not the sender's",
    "impersonation:our-domain-in-name": "our own name in the name of an outside sender",
    "impersonation:domain-like-ours": "a sender's domain that looks like ours",
    "impersonation:domain-like-a-known-one": "a sender's domain that looks like a well-known one",
    "impersonation:domain-in-look-alikes": "a sender's domain in letters that imitate others",
    "impersonation:known-name-new-address": "a familiar name with an unfamiliar address",
    "impersonation:our-domain-fails": "a claim to be from our domain, which our servers disproved",
    "impersonation:reply-to-elsewhere": "replies that would go to another domain",
    "forgery:dmarc-rejects": "a sender who failed DMARC, at a domain that disowns all such mail",
    "forgery:our-domain-fails": "a claim to be from our domain, which our servers disproved",
    "forgery:address-in-name": "an address in the sender's name that is not the sender's",
    "forgery:domain-like-ours": "a sender's domain that looks like ours",
    "forgery:domain-in-look-alikes": "a sender's domain in letters that imitate others",
    "forgery:page-asks-password": "an attached page that asks for a password",
    "forgery:page-runs-script": "an attached page or picture that runs a script",
    "forgery:program-named-as-document": "an attached program that is named like a document",
    "forgery:broken-zip": "a zip file that is broken, which hides its contents from filters",
    "auth:sender=failed": "a sender who failed our servers' checks",
    "auth:sender=verified": "a sender whom our servers verified",
    "auth:sender=unknown": "a sender whom our servers could not verify",
    "auth:x-list=pass": "a mailing list that passed it on, and so broke the signature",
    "charset:": "a part that names no character set",
    "extension:": "an attachment whose name has no ending",
    "zipped-extension:": "a zipped file whose name has no ending",
    GTUBE_VERDICT.evidence[0].feature: PARTS["gtube"],
}


def _header(value: str) -> str:
    name, _, word = value.partition("=")
    return f"{SIGNS.get(word, f'“{word}”')} in the {name.title()} header"


def _shape(value: str) -> str:
    name, _, shape = value.partition("=")
    return f"a {name.title()} header with the pattern “{shape}”"


def _order(value: str) -> str:
    first, _, second = value.title().partition(">")
    return f"the {second} header {f'straight after {first}' if first else 'at the top'}"


def _authentication(value: str) -> str:
    method, _, result = value.partition("=")
    return f"the {method.upper()} result “{result.replace('-', ' ')}”"


def _encoding(value: str) -> str:
    kind, _, encoding = value.rpartition("/")
    return f"a {kind} part that is {f'encoded as {encoding}' if encoding else 'not encoded'}"


KINDS: dict[str, Callable[[str], str]] = {
    "sender": "the sender {}".format,
    "domain": "a sender at {}".format,
    "name": "the sender's name, simplified to “{}”".format,
    "header": _header,
    "shape": _shape,
    "order": _order,
    "relay": "passing through {}".format,
    "received": "“{}” in a Received header".format,
    "auth": _authentication,
    "vouched-by": "being signed or sent by {}".format,
    "verified": "verified mail from {}".format,
    "failed": "mail that claims to be from {} and fails the checks".format,
    "subject": "“{}” in the subject".format,
    "subject-chars": "the letters “{}” in the subject".format,
    "from-chars": "the letters “{}” in the sender's name or address".format,
    "typed": "the spelling “{}” near the start".format,
    "stem": "a word near the start that begins with “{}”".format,
    "form": "a word near the start with the pattern “{}”".format,
    "chars": "the letters “{}” at the very start".format,
    "hidden": "the hidden word “{}”".format,
    "url": "a link to {}".format,
    "url-shape": "a link whose host has the pattern “{}”".format,
    "link-text": "“{}” in a link's text".format,
    "tag": "the HTML element “{}”".format,
    "html": "the HTML attribute “{}”".format,
    "css": "the style “{}”".format,
    "part": "a part of the type {}".format,
    "charset": "the character set {}".format,
    "encoding": _encoding,
    "extension": "an attachment whose name ends in .{}".format,
    "zipped-extension": "a zipped file whose name ends in .{}".format,
    "file": "“{}” in an attachment's name".format,
    "document-hash": "an attached file whose SHA-256 begins with {}".format,
    "document-wording": lambda _: "this very wording of its documents, numbers aside",
}


def meaning_of(feature: str) -> str:
    """A feature in plain words. A kind that only old history still has is merely quoted."""
    kind, colon, value = feature.partition(":")
    if feature in SIGNS:
        return SIGNS[feature]
    if not colon:
        return f"the word “{feature}”"
    return KINDS[kind](value) if kind in KINDS else f"“{feature}”"
