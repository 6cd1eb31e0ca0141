"""Folders that hold no ham, known by their names or by what the model makes of their mail."""

import pytest

from nbfilter.cli.mail import sync as sync_summary
from nbfilter.sources import folder_roles
from nbfilter.sync import account
from nbfilter.sync.choosing import Reason
from tests.support.daemon import run
from tests.support.engine.audit import check_counts_equal_lessons
from tests.support.messages import mail
from tests.support.messages.maildirs import labels_of


def corpus(label):
    return [raw for its_label, raw in mail.shuffled("spamassassin")[:500] if its_label == label]


def put_all(site, user, messages, folder="", flags="S"):
    return [site.put(user, raw, folder, flags) for raw in messages]


def left_out(summary):
    return {(folder.mailbox.user, folder.name) for folder in summary.spam_folders}


async def test_lessons_from_a_folder_whose_name_was_not_known_are_put_right(
    site, engine, store, monkeypatch
):
    folders = ["Lev&AOk-lszem&AOk-t", "T&APY-r&APY-lt elemek", "Elk&APw-ld&APY-tt", "Munka"]
    messages = [mail.message() for _ in range(5)]
    for folder, raw in zip([*folders, ""], messages, strict=True):
        path = site.put("ann", raw, folder)
    with monkeypatch.context() as patch:
        patch.setattr(folder_roles, "_by_name", lambda _: "filed")
        await site.sync(engine)
    assert await labels_of(store, messages) == ["ham"] * 5
    site.move(path, folders[1])  # deleting a message still says nothing
    await site.sync(engine)
    assert await labels_of(store, messages) == ["spam", None, None, "ham", "ham"]
    await check_counts_equal_lessons(store)


@pytest.mark.parametrize("folder", ["A&2AA-", "A&3AA-", "caf\udce9"])
async def test_a_folders_name_need_not_be_text(site, engine, folder):
    site.put("ann", mail.message(), folder), site.put("bob", mail.message())
    assert (await site.sync(engine)).learned == {"ham": 2}


async def test_spam_folders_are_left_out_from_the_first_run_on(site, engine, store, monkeypatch):
    spam, ham = corpus("spam"), corpus("ham")
    put_all(site, "ann", spam[:40], "Junk"), put_all(site, "ann", ham[:60])
    put_all(site, "ann", ham[60:80], "Bah")
    put_all(site, "bob", spam[40:60], "Bah"), put_all(site, "cy", spam[60:80], "Bah")
    put_all(site, "bob", ham[80:100] + spam[80:82], "Work")
    site.put("bob", answered := ham[100], "Bah", "RS")
    summary = await site.sync(engine)
    assert left_out(summary) == {("bob@example.org", "Bah"), ("cy@example.org", "Bah")}
    assert summary.census.reasons[Reason.SPAM_FOLDER] == 40
    assert "Folders left out: Bah (41)." in sync_summary.folder_lines(summary)
    assert await labels_of(store, spam[40:80]) == [None] * 40
    assert await labels_of(store, [*ham[60:100], answered]) == ["ham"] * 41
    await check_counts_equal_lessons(store)

    read, folders_read = account.Fetcher.read, set()

    async def noting(fetcher, wanted):
        folders_read.update((e.folder.mailbox.user, e.folder.name) for _, e in wanted)
        return await read(fetcher, wanted)

    monkeypatch.setattr(account.Fetcher, "read", noting)
    again = await site.sync(engine)
    assert (again.learned, again.withdrawn) == ({}, 0)
    assert left_out(again) == folders_read == left_out(summary)


async def test_a_spam_folders_own_lessons_do_not_vouch_for_it(site, engine, store):
    spam, ham = corpus("spam"), corpus("ham")
    put_all(site, "ann", ham[:60]), put_all(site, "bob", spam[40:70], "Bah")
    assert (await site.sync(engine)).learned == {"ham": 90}  # no model could judge yet
    put_all(site, "ann", spam[:40], "Junk")
    assert (await site.sync(engine)).withdrawn == 30
    assert await labels_of(store, spam[40:70]) == [None] * 30
    await check_counts_equal_lessons(store)


def test_the_commands_name_a_spam_folder_and_obey_the_operator(site, redis, tmp_path):
    spam, ham = corpus("spam"), corpus("ham")
    put_all(site, "ann", spam[:40], "Junk"), put_all(site, "ann", ham[:60])
    sync = "sync", "--maildirs", site.pattern, "--redis", redis.url
    run(*sync)
    put_all(site, "ann", spam[40:60], "Bah")
    foreseen = run(*sync, "--dry-run").stdout
    assert "Left out the folder Bah of ann@example.org, since " in foreseen
    assert "would learn about 0 spam and 0 ham" in foreseen

    for folder, messages in ("Bah", spam[40:60]), ("Work", ham[60:80]):
        (tmp_path / "saved" / folder / "cur").mkdir(parents=True)
        for number, raw in enumerate(messages):
            (tmp_path / "saved" / folder / f"cur/{number}:2,S").write_bytes(raw)
    trained = run("train", "--ham", tmp_path / "saved", "--redis", redis.url)
    assert trained.stdout.startswith("20 learned")
    assert f"skipped {tmp_path}/saved/Bah: " in trained.stderr
    named = run("train", "--ham", tmp_path / "saved/Bah", "--redis", redis.url)
    assert named.stdout.startswith("20 learned")
