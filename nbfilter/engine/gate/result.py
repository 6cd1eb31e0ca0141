"""What a door tells the gate about a message, and the one result that the gate answers with.

verdict.py makes the result, check.py adds what is to be done, and the door does that. The log, the
history, the explanation and the preview are all made from it.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

from nbfilter.classifier.features import Features
from nbfilter.classifier.scoring.verdict import UNSCORED, Evidence, Verdict, log_odds
from nbfilter.helpers.reader import Reader
from nbfilter.mail.editing import with_subject_tag
from nbfilter.mail.reading import Mail
from nbfilter.mail.sender.hops import OwnReceived
from nbfilter.rules.rule import Rule, rules_as_evidence
from nbfilter.rules.treatment import BY_CORRESPONDENTS
from nbfilter.settings.schema import Settings
from nbfilter.verifying.client import Client

Action = Literal["relayed", "tagged", "rejected", "deferred", "held"]
"""Let the message go on; let it go on as spam; refuse it as spam; ask for it again later; have the
mail server keep it for the operator."""
Header = tuple[str, str]
"""A name and a value of one line."""
_LAST_DIGIT = 0.1


@dataclass(frozen=True, slots=True)
class Envelope:
    """What is known about a message besides its bytes. A door fills in what it can."""

    sender: str = ""
    recipients: Sequence[str] = ()
    client: str | None = None
    """The address of whoever sent the message to this site."""
    queue_id: str | None = None
    login: str | None = None
    """Set if the client logged in to the mail server. Such mail is scored only for the brake."""
    may_reject: bool = False
    """Whether the sender still waits for an answer, so that a refusal makes no bounce."""
    at_delivery: bool = False
    """Whether the recipients are mailboxes, and so have passed the mail server's aliases."""
    from_stranger: bool = False
    """Whether an untrusted client wrote every byte: no server of ours has seen the message."""
    is_saved: bool = False
    """Whether this may be a copy from a mailbox, whose stamp of ours is genuine."""
    own_received: OwnReceived = "present"
    """Whether our server has put its Received header on the message. Results are believed by it."""
    smtp_client: Client | None = None
    """For SPF, if the door knows both the address and MAIL FROM of `client`."""
    may_hold: bool = False
    """Whether the door can have the mail server hold the message, under `queue_id`."""
    is_queued: bool = False
    """Whether mail that we defer waits in the queue of our own server."""
    further_recipients: int = 0
    """How many were left out of `recipients`, past max_recipients."""


@dataclass(slots=True)
class Result:
    """A door acts on `action` and never on the verdict, which shadow mode leaves without effect."""

    mail: Mail
    verdict: Verdict = UNSCORED
    spam_at: float | None = None
    """The threshold that the verdict went by, if it may not be the site's."""
    reject: bool = False
    """Whether the verdict is strong enough to reject for every recipient, and a refusal is safe."""
    rule: Rule | None = None
    """The rule that decided, if one did."""
    unapplied_rule: Rule | None = None
    """An allow rule that would have held, had the sender been verified."""
    unfiltered_for: str = ""
    """The user or domain for whom filtering is off, if that decided."""
    features: Features | None = None
    """Those that were scored."""
    failure: Exception | None = None
    """Why there is no score: StoreUnavailable, or a bug of ours, which is logged already."""
    is_submission: bool = False
    """A user's own outgoing mail. It gets no headers."""
    login: str = ""
    """The user who sent it, if the setting `brake` is on."""
    is_braked: bool = False
    is_listed: bool = True
    """False for a stopped message that the history has already, or has too many of."""

    message: bytes = b""
    """What came in, less the headers that a sender must not write. Its line ends are unchanged."""
    action: Action = "relayed"
    add: tuple[Header, ...] = ()
    """Headers to put on top of the message, in this order."""
    remove: tuple[str, ...] = ()
    """The headers, in lower case, of which every incoming copy must go."""
    subject_tag: str = ""
    """What to put before the subject, if anything."""
    seconds: dict[str, float] = field(default_factory=dict)
    """By stage."""

    @property
    def reason(self) -> str:
        return "logged_in" if self.is_submission else self.verdict.reason

    @property
    def is_suspect(self) -> bool:
        """Of outgoing mail: whether the operator needs to know what it says."""
        return self.verdict.verdict == "spam" or self.is_braked

    def threshold(self, settings: Settings) -> float:
        """The score from which the message is spam."""
        return log_odds(self.spam_at or settings.spam_at)

    def shown_evidence(self) -> tuple[Evidence, ...]:
        """As the HTTP API and `classify` give it, with what overruled the model on top."""
        verdict, deciding = self.verdict, str(self.rule or "")
        if verdict.reason == "correspondent":
            deciding = "a correspondent's reply"
        elif verdict.reason == "notice":
            deciding = "a notice about the recipient's own message"
        elif verdict.reason == "unfiltered":
            deciding = f"no filtering for {self.unfiltered_for}"
        weight = verdict.parts[-1].weight if deciding else 0.0
        by_correspondents = [
            Evidence(f"correspondents:{part.name}", part.weight, 0, 0)
            for part in verdict.parts
            if part.name in BY_CORRESPONDENTS
        ]
        rules = rules_as_evidence(deciding, weight, self.unapplied_rule)
        return (*rules, *by_correspondents, *verdict.evidence)

    def as_json(self) -> dict[str, object]:
        verdict = self.verdict
        return {
            "id": self.mail.id,
            "verdict": verdict.verdict,
            "probability": verdict.probability,
            "score": verdict.score,
            "reason": verdict.reason,
            "authentication": self.mail.sender.authentication,
            "parts": [{"name": name, "weight": weight} for name, weight in verdict.parts],
            "evidence": [
                {"feature": feature, "weight": weight, "spam": spam, "ham": ham}
                for feature, weight, spam, ham in self.shown_evidence()
            ],
        }

    async def tag_subject(self, reader: Reader) -> None:
        """Put `subject_tag` into `message`, for a door that hands the whole message on."""
        if self.subject_tag:
            self.message = await reader.run_on_header(
                with_subject_tag, self.message, self.subject_tag
            )


def figures(is_spam: bool, score: float, threshold: float) -> tuple[str, str]:
    """As X-Spam-Status gives them. Readers compare the two, so rounding keeps the outcome."""
    score, threshold = round(score, 1), round(threshold, 1)
    score = max(score, threshold) if is_spam else min(score, threshold - _LAST_DIGIT)
    return f"{score:z.1f}", f"{threshold:z.1f}"
