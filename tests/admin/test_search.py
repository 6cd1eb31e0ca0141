"""A search finds what a person can type, also in what release 1.1 indexed."""

import time

import pytest

from nbfilter.admin.history.search import Query, search
from nbfilter.store.recent import entries
from nbfilter.store.recent.entries import Entry
from nbfilter.store.redis import keys

TYPED = {
    "Grüße von Müller": ["Muller", "MÜLLER", "mueller", "Mu\u0308ller", "AW: grusse", "WG:Grüße"],
    "AW: Angebot": ["AW:", "aw: angebot", "Re: Angebot"],
    "Søren in Łódź": ["soren", "soeren", "lodz", 'SV: "Odp: Søren"'],
    "İstanbul'da ışık": ["istanbul’da", "ISIK", "YNT: İLT: ışık"],
    "Ёлка και Αθήνα": ["елка", "ΑΘΗΝΑ", "Отв: ёлка"],
    "회의 ガス Nguyễn": ["회의", "答复：ガス", "nguyen"],
    "Liefe\u00adrung": ["lieferung", "Unlisted: Lieferung"],
}


def line_of_release_1_1(entry):
    return f"{entry.id} HAM  RELAYED {entries.folded(entry.subject)}".encode()


@pytest.mark.parametrize("index_line", [entries.index_line, line_of_release_1_1])
async def test_accents_and_prefixes_do_not_matter(services_with, redis, monkeypatch, index_line):
    async def found(text):
        return [entry.subject for _, entry in (await search(services, Query(text))).copies]

    services = services_with()
    with monkeypatch.context() as while_writing:
        while_writing.setattr(entries, "index_line", index_line)
        for number, subject in enumerate(TYPED):
            entry = Entry(
                f"{number:032}", int(time.time()), "", [], subject, "ham", 0, "relayed", ()
            )
            services.recent.add_arrival(entry, [], is_listed=True, will_return=False)
        await services.recent.flush(services.settings())
    for subject, texts in TYPED.items():
        for text in texts:
            assert await found(text) == [subject], text
    assert await found("カス") == await found("Unlisted:") == []
    assert redis.client.llen(keys.HISTORY_INDEX) == len(TYPED)
