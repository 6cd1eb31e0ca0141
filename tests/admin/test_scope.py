"""What a scope sees of entries that the doors seldom make."""

import time

from nbfilter.admin.erasing import erase_from_redis
from nbfilter.admin.history import search as searching
from nbfilter.admin.history.overview import overview
from nbfilter.admin.history.search import Query, search
from nbfilter.admin.scope import WHOLE_SITE, Scope
from nbfilter.store.recent.entries import Entry

ANN, AMY, ZED = "ann@a.example", "amy@a.example", "zed@z.example"
A, Z = Scope("@a.example"), Scope("@z.example")


def arrive(services, number, *recipients, action="relayed", **fields):
    now = int(time.time())
    entry = Entry(f"{number:032x}", now, "", list(recipients), "", "ham", -3, action, (), **fields)
    services.recent.add_arrival(entry, [], is_listed=True, will_return=False)


async def totals(services, text, *scopes):
    return [(await search(services, Query(text), scope)).total for scope in scopes]


async def test_outgoing_mail_belongs_to_the_senders_domain_alone(services_with):
    services = services_with()
    arrive(services, 1, ZED, login=ANN, reason="logged_in")
    assert await totals(services, "", A, Z, Scope(ANN), Scope(ZED)) == [1, 0, 0, 0]
    assert (await search(services, Query(), A)).copies[0].entry.recipients == [ZED]
    assert (await overview(services, 24, A)).messages == 0
    arrive(services, 2, ZED, login=ANN, action="held")
    counts = [(await overview(services, 24, scope)).as_json()["outgoing"] for scope in (A, Z)]
    assert counts == [{"sent": 1, "spam": 0, "stopped": 1}, {"sent": 0, "spam": 0, "stopped": 0}]


async def test_the_next_hops_reply_tells_of_nobody_else(services_with):
    services = services_with()
    arrive(services, 1, ANN, ZED, reply="250 stored for zed2026")
    arrive(services, 2, ANN, AMY, reply="250 queued as 4AB123")
    arrive(services, 3, ANN, reply=f"452 <{ZED}> is over quota")
    assert await totals(services, "zed2026", WHOLE_SITE, A, Z) == [1, 0, 0]
    assert await totals(services, "4AB123", WHOLE_SITE, A, Scope(ANN)) == [1, 1, 0]
    replies = [entry.reply for _, entry in (await search(services, Query(), A)).copies]
    assert replies == ["452", "250 queued as 4AB123", "250"]


async def test_an_erased_user_is_no_longer_behind_an_alias(services_with):
    services = services_with()
    arrive(services, 1, "sales@a.example", reached={"sales@a.example": [ANN, ZED]})
    await erase_from_redis(services, ZED)
    assert await totals(services, "", Z, Scope(ANN)) == [0, 1]
    assert await totals(services, ZED, WHOLE_SITE) == [0]


async def test_a_large_domains_overview_counts_like_a_small_ones(services_with, monkeypatch):
    services = services_with()
    for number, action in (1, "deferred"), (1, "relayed"), (2, "deferred"), (3, "relayed"):
        arrive(services, number, ANN, action=action)
    arrive(services, 4, ZED)
    small = await overview(services, 24, A)
    monkeypatch.setattr(searching, "MAX_PAGE_SIZE", 1)
    assert await overview(services, 24, A) == small
    assert (small.messages, small.deferred) == (2, 1)
