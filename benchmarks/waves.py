"""What retracting finds, what it wrongly moves, and how long it takes.

A true copy is defined without nbfilter's reader: by Python's email package, two spams share 80% of
their runs of three words, with tags, links and digits taken out. A made copy is a spam's text under
another sender, greeting, tracking link and filler.
"""

import argparse
import asyncio
import email
import gc
import random
import re
import time
from collections import Counter, defaultdict
from contextlib import closing
from dataclasses import replace

import msgspec

from nbfilter.admin.scope import WHOLE_SITE
from nbfilter.admin.waves.finding import find_wave, is_like, keys_of, wave_among
from nbfilter.admin.waves.retractions import waiting_waves
from nbfilter.classifier.features import Features
from nbfilter.classifier.lessons.copies import sketch_of
from nbfilter.engine.gate.recording import entry_of
from nbfilter.engine.gate.result import Envelope, Result
from nbfilter.engine.learning.reports import report
from nbfilter.mail.reading import read
from nbfilter.metrics import Metrics
from nbfilter.settings.schema import Settings
from tests.support.engine.audit import inspect
from tests.support.engine.gate import Engine
from tests.support.engine.lessons import teach_all
from tests.support.messages import mail
from tests.support.servers.redis_server import RedisServer

TRUE_SHARE, TAUGHT, MADE, FOOTER_WORDS = 0.8, 1000, 200, 60
NAMES = "Ann Berg,Bo Chen,Carla Diaz,Dev Engel,Eve Fox,Femi Gray,Gus Holm,Hana Ito".split(",")


def words_of(raw):
    parts = [part for part in email.message_from_bytes(raw).walk() if not part.is_multipart()]
    texts = [
        each.get_payload(decode=True) for each in parts if each.get_content_maintype() == "text"
    ]
    text = re.sub(r"<[^<>]*>|&\w+;|\S*(?://|www\.|@)\S*", " ", b" ".join(texts).decode("latin-1"))
    return re.findall(r"[^\W\d_]+", text.lower())


def true_copies(spams):
    """For each id, the others."""
    runs, holders = {}, defaultdict(list)
    for mail_id, raw in spams.items():
        words = words_of(raw)
        runs[mail_id] = set(zip(words, words[1:], words[2:], strict=False))
        for run in runs[mail_id]:
            holders[run].append(mail_id)
    return {
        mail_id: {
            other
            for other, shared in Counter(each for run in own for each in holders[run]).items()
            if other != mail_id and shared >= TRUE_SHARE * max(len(own), len(runs[other]))
        }
        for mail_id, own in runs.items()
    }


def made_copy(raw, dice, filler):
    name, token, words = dice.choice(NAMES), dice.randbytes(6).hex(), words_of(raw)[:300]
    padding = " ".join(dice.sample(filler, len(words) // 2))
    return (
        f"From: {name[:2]}@{token}.example\nSubject: {' '.join(words[:6])}, {name}\n\n"
        f"Dear {name},\n{' '.join(words)}\nhttps://{token}.offer.example/r/{token}\n{padding}\n"
    ).encode()


def as_entry(services, raw, user="ann@example.org"):
    found = read(raw)
    entry = entry_of(Envelope("", [user]), Result(found), "relayed", services.settings())
    entry.sketch = sketch_of(Features.of(found, services.store.hash_key))
    return entry


async def moved_by(services, message, entries):
    alike = [entry for entry in entries if is_like(message, entry)]
    wave = await wave_among(services, message, alike, WHOLE_SITE)
    return {entry.id for _, entry in wave.deliveries} - {message.id}


async def accuracy(store, name):
    services, labelled, dice = (
        Engine(store, Settings, Metrics()),
        mail.corpus(name),
        random.Random(1),
    )
    entries = [as_entry(services, raw) for _, raw in labelled]
    hams, spams = {}, {}
    for entry, (label, raw) in zip(entries, labelled, strict=True):
        (spams if label == "spam" else hams)[entry.id] = raw
    by_id, truth, by_key = (
        {each.id: each for each in entries},
        true_copies(spams),
        defaultdict(list),
    )
    for entry in by_id.values():
        for key in keys_of(entry):
            by_key[key].append(entry)

    arrival = {mail_id: number for number, mail_id in enumerate(by_id)}

    def near(message):
        ids = {each.id for key in keys_of(message) for each in by_key[key]}
        return [by_id[each] for each in sorted(ids, key=arrival.get)]

    footers = {
        source: as_entry(
            services, b"From: x@x.example\n\n" + b" ".join(raw.split()[-FOOTER_WORDS:])
        )
        for source, raw in dice.sample(list(hams.items()), min(MADE, len(hams)))
    }
    for model in ("untrained", f"{TAUGHT:,} lessons"):
        found = {each: await moved_by(services, by_id[each], near(by_id[each])) for each in spams}
        harmful = sum(not moved.isdisjoint(hams) for moved in found.values())
        pairs = [(one, other) for one in spams for other in truth[one]]
        same_bait = [(a, b) for a, b in pairs if by_id[a].sketch.bait == by_id[b].sketch.bait]
        hits, same_hits = (sum(b in found[a] for a, b in each) for each in (pairs, same_bait))
        forged = [
            await moved_by(services, each, near(each)) - {source}
            for source, each in footers.items()
        ]
        print(
            f"{name}, {model}: {harmful} of {len(spams):,} retractions move ham. Found "
            f"{hits / len(pairs):.1%} of {len(pairs):,} true copies, and "
            f"{same_hits / len(same_bait):.1%} of those with the same bait. Of {len(footers)} "
            f"hams' last {FOOTER_WORDS} words, sent alone, {sum(map(bool, forged))} move another"
        )
        # Other ids, since the operator's lessons on the hams themselves would keep them out.
        taught = mail.shuffled(name)[:TAUGHT]
        await teach_all(store, [(label, raw + b"\nagain\n") for label, raw in taught])
    filler = sorted({word for raw in list(hams.values())[:200] for word in words_of(raw)})
    hits = 0
    for raw in dice.sample([raw for raw in spams.values() if len(words_of(raw)) >= 20], MADE):
        one, other = (as_entry(services, made_copy(raw, dice, filler)) for _ in range(2))
        hits += other.id in await moved_by(services, one, [other])
    print(f"{name}: found {hits / MADE:.1%} of {MADE} made copies")


async def longest_pause(work):
    """Mail waits for as long as the loop is not free. This counts our CPU, so load adds nothing."""
    task, longest = asyncio.ensure_future(work), 0.0
    while not task.done():
        before = time.process_time()
        await asyncio.sleep(0.001)
        longest = max(longest, time.process_time() - before)
    return task.result(), longest


async def speed(store, size, copies):
    settings, dice = replace(Settings(), history_size=size), random.Random(1)
    services, labelled = Engine(store, lambda: settings, Metrics()), mail.shuffled("spamassassin")
    await teach_all(store, labelled[:200])
    others, features = [], []
    for _, raw in labelled[200:600]:
        others.append(as_entry(services, raw))
        verdict = await services.classify(found := read(raw))
        others[-1].evidence, others[-1].clues = verdict.evidence, verdict.clues
        features.append(Features.of(found, store.hash_key))
    spam = next(raw for label, raw in labelled[600:] if label == "spam" and len(words_of(raw)) > 99)
    filler = sorted({word for _, raw in labelled[:50] for word in words_of(raw)})
    for number in range(size):
        if number % (size // copies):
            entry = msgspec.structs.replace(dice.choice(others), id=dice.randbytes(16).hex())
        else:
            copy = made_copy(spam, dice, filler)
            entry = as_entry(services, copy, f"user{number}@example.org")
        services.recent.add_arrival(entry, [], is_listed=True, will_return=False)
        if number % 500 == 0:
            await services.recent.flush(settings)
    await report(services, read(copy), "spam", None, None)
    gc.freeze()  # or the pauses would be those of collecting the corpus
    for name, work in (
        ("finding", find_wave(services, read(copy).id, WHOLE_SITE)),
        ("the overview", waiting_waves(services, WHOLE_SITE)),
    ):
        wall, cpu = time.perf_counter(), time.process_time()
        result, pause = await longest_pause(work)
        count = len(result.deliveries) if name == "finding" else result[0].waiting
        print(
            f"{name}: {count:,} of {copies:,} copies among {size:,} entries in "
            f"{time.perf_counter() - wall:.2f} s, with {time.process_time() - cpu:.2f} s of our "
            f"CPU; the longest pause is {pause * 1000:.0f} ms"
        )
    started = time.process_time()
    for each in features * 10:
        sketch_of(each)
    print(f"a sketch: {(time.process_time() - started) / len(features) / 10 * 1e6:.0f} µs")


def main():
    parts = {
        "spamassassin": lambda store: accuracy(store, "spamassassin"),
        "commercial": lambda store: accuracy(store, "commercial"),
        "speed": lambda store: speed(store, 100_000, 1000),
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=parts)
    only = parser.parse_args().only
    for name in [only] if only else parts:
        with closing(RedisServer()) as redis:
            inspect(redis.url, parts[name])


if __name__ == "__main__":
    main()
