"""Carry out what the console, HTTP and the automatic setting ask for. Raises StoreUnavailable.

This runs with the right to change mailboxes, which the daemon lacks. So it takes nothing from the
daemon but what Redis holds, and never starts the private Redis, which would inherit that right.
"""

import asyncio
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NoReturn

from nbfilter import log
from nbfilter.admin.model.live import Say, on_live_model
from nbfilter.admin.waves.finding import Delivery, deliveries_for
from nbfilter.engine.services import Services
from nbfilter.errors import BadInput, NbfilterError, StoreUnavailable
from nbfilter.mail.identity import ID_PATTERN
from nbfilter.retraction.mailbox import Movable
from nbfilter.retraction.run import Run, Summary
from nbfilter.settings.schema import Settings
from nbfilter.store.private import PrivateRedis
from nbfilter.store.recent.waves import CopyResult, Request

_LOOK_SECONDS = 1

FindMailboxes = Callable[[Settings], tuple[list[Movable], list[str]]]
"""Also says why any folder could not be searched for more."""


async def _next_request(services: Services) -> Request:
    while not (request := await services.store.retractions.next_request()):
        await asyncio.sleep(_LOOK_SECONDS)
    return request


async def carry_out(services: Services, request: Request, find: FindMailboxes) -> None:
    """Whatever goes wrong outside Redis, the request ends, or it would hold up all later ones."""
    settings, deliveries, summary = services.settings(), list[Delivery](), None
    try:
        if not ID_PATTERN.fullmatch(request.id):
            raise BadInput("this is no message id")
        deliveries = [] if request.undo else await deliveries_for(services, request)
        mailboxes, causes = find(settings)
        run = Run(services, mailboxes, request, dry_run=False)
        summary = await (run.undo() if request.undo else run.retract(deliveries))
        causes += summary.failures
    except StoreUnavailable:
        raise
    except (NbfilterError, OSError) as error:
        causes = [str(error)]
    except Exception as error:
        log.event("bug", "error", **log.fault(error))
        causes = []
    if not summary:
        summary = Summary(
            [CopyResult(user, entry.id, "", False, "failed") for user, entry in deliveries]
        )
        await services.store.retractions.finish(request, summary.results, settings)
    for cause in causes:
        log.event("retraction_failed", "warning", id=request.id, cause=cause)
    outcomes = Counter[str](each.outcome for each in summary.results)
    log.event(
        "retraction", id=request.id, undo=request.undo, automatic=request.unread_only, **outcomes
    )


def serve(load: Callable[[], Settings], find: FindMailboxes, say: Say) -> NoReturn:
    """Settings and mailboxes are looked up anew for each request."""
    first = load()
    log.configure(first.log_format)
    url = first.redis or PrivateRedis(first.data_dir).url
    try:
        while True:
            request = on_live_model(replace(first, redis=url), _next_request, say)
            work = partial(carry_out, request=request, find=find)
            on_live_model(replace(load(), redis=url), work, say)
    finally:
        log.flush()
