"""The result of a message for a person who asks, rules and all. Nothing of it is kept."""

from nbfilter.admin.explanation.causes import explanation_of
from nbfilter.admin.explanation.sentences import Explanation, explain
from nbfilter.engine.gate.recording import entry_of
from nbfilter.engine.gate.result import Envelope, Result
from nbfilter.engine.gate.verdict import Origin, result_for
from nbfilter.engine.services import Services
from nbfilter.mail.reading import Mail
from nbfilter.mail.sender.hops import Handover


async def read_as_new(services: Services, raw: bytes) -> Mail:
    """As a door would that knows no client. Raises OverCap."""
    settings = services.settings()
    results = (
        await services.verifier.results(raw, None, settings) if settings.verify_senders else ""
    )
    return await services.reader.read(raw, settings, Handover(results=results.encode()))


async def preview(
    services: Services, mail: Mail, raw: bytes, user: str | None, with_causes: bool = False
) -> tuple[Result, Explanation]:
    """For `user`, or else for the site. Raises StoreUnavailable.

    `with_causes` also looks for a report or a threshold that decided, which takes much longer.
    """
    recipients, settings = [user] if user else [], services.settings()
    result = await result_for(services, mail, recipients, Origin.of(raw, at_delivery=True))
    entry = entry_of(Envelope(recipients=recipients), result, "classified", settings)
    if with_causes:
        return result, await explanation_of(services, entry, result.features)
    return result, explain(entry, result.threshold(settings))
