"""Look inside a stored model."""

import asyncio
import operator
from collections import defaultdict

from nbfilter.classifier.lessons.lesson import all_counted
from nbfilter.store.model.cells import Page
from nbfilter.store.model.records import Record
from nbfilter.store.redis import keys
from nbfilter.store.store import Store


async def _by_feature(store, model, values_of):
    """No feature is stored twice, and the model knows how many it has."""
    stored = Page.of(await store.client.call("HGETALL", keys.of_model(model).counts)).stored
    values = dict(zip(stored.features.tolist(), values_of(stored.cells), strict=True))
    size = await store.size(model)
    assert len(values) == len(stored.features) == size.features
    return size, values


async def stored_cells(store, model=keys.SITE):
    """Every feature's cell."""
    _, cells = await _by_feature(store, model, list)
    return cells


async def stored_counts(store, model=keys.SITE):
    """The totals, and the four counts of every feature."""
    size, counts = await _by_feature(store, model, lambda cells: cells["counts"].tolist())
    return size.ham, size.spam, counts


async def stored_records(store, model=keys.SITE):
    stored = await store.client.call("HGETALL", keys.of_model(model).lessons)
    return {mail_id.decode(): Record.decode(value) for mail_id, value in stored.items()}


async def check_counts_equal_lessons(store, models=None):
    """In these models or in all, the counts are exactly the sum of the recorded lessons."""
    for model in models or [keys.SITE, *await store.users()]:
        records = (await stored_records(store, model)).values()
        lessons = [lesson for record in records for lesson in all_counted(record.lessons)]
        expected = defaultdict(lambda: [0, 0, 0, 0])
        for lesson in lessons:
            features, deltas = lesson.features.keys.tolist(), lesson.deltas().tolist()
            for key, delta in zip(features, deltas, strict=True):
                expected[key] = list(map(operator.add, expected[key], delta))
        labels = [lesson.label for lesson in lessons if lesson.reach == "site"]
        cells = {key: cell for key, cell in expected.items() if any(cell)}
        assert await stored_counts(store, model) == (
            labels.count("ham"),
            labels.count("spam"),
            cells,
        )


def inspect(url, look):
    """Run `look(store)` from a test that has no event loop."""

    async def connected():
        store = Store.at(url)
        try:
            await store.open()
            return await look(store)
        finally:
            await store.close()

    return asyncio.run(connected())
