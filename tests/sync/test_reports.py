"""What reports do to the lessons from mailboxes, and what one domain's Junk does to another."""

from contextlib import closing
from datetime import datetime, timedelta

import pytest

from nbfilter.classifier.features import Features, pack
from nbfilter.classifier.lessons.lesson import NO_TERMS, is_from_mailbox
from nbfilter.engine.learning.mailboxes import forget_synced
from nbfilter.engine.learning.reach import CROWD
from nbfilter.engine.learning.reports import report
from nbfilter.engine.learning.teaching import teach_site
from nbfilter.engine.learning.training import weigh_again
from nbfilter.errors import BadInput
from nbfilter.mail.features.groups import LAYOUTS
from nbfilter.mail.reading import read
from nbfilter.store.users.moves import Move
from nbfilter.sync import account, run
from tests.support.engine.audit import check_counts_equal_lessons, stored_counts
from tests.support.engine.lessons import teach_samples, tell
from tests.support.messages import mail
from tests.support.messages.maildirs import labels_of, tagged
from tests.support.messages.mailings import CHECKED, newsletter, phish
from tests.support.servers.dovecot_store import DovecotStore

RAY = "ray@example.org"
KEPT = {user: phish(f"{user}@example.org") for user in ("kay", "kim", "ken")}


@pytest.fixture(autouse=True)
async def trained(store):
    await teach_samples(store)


async def verdict(engine, raw, user="zed@example.org"):
    return await engine.classify(read(raw, engine.settings()), user)


@pytest.mark.parametrize("reporter", [None, RAY])
@pytest.mark.parametrize("is_report_first", [True, False])
async def test_a_report_outweighs_kept_copies_until_it_is_undone(
    site, engine, reporter, is_report_first
):
    for (user, raw), place in zip(
        KEPT.items(), [("", "S"), ("", "FS"), ("Orders", "S")], strict=True
    ):
        site.put(user, raw, *place)
    site.put("kay", mail.NEW_HAM)
    if not is_report_first:
        await site.sync(engine)
        assert (await verdict(engine, phish("zed@example.org"))).score < -2
    assert (await tell(engine, phish(RAY), "spam", reporter)).site == (reporter and "taught")
    assert (await verdict(engine, phish("zed@example.org"))).verdict == "spam"
    summary = await site.sync(engine)
    assert (summary.outweighed, summary.learned["ham"]) == (3, is_report_first)
    assert await labels_of(engine.store, [*KEPT.values(), mail.NEW_HAM]) == [None] * 3 + ["ham"]
    await check_counts_equal_lessons(engine.store)
    await tell(engine, phish(RAY), None, reporter)
    assert await labels_of(engine.store, KEPT.values()) == ["ham"] * 3
    await check_counts_equal_lessons(engine.store)


def of_version_2(features):
    groups = [features.keys[getattr(features.spans, name)] for name in LAYOUTS[2]]
    return Features(tuple(map(len, groups)), b"".join(map(pack, groups)), 2)


async def test_a_kept_copy_from_an_older_release_goes_at_the_next_sync(site, engine, monkeypatch):
    async def as_release_1_1(store, reports):
        older = [each._replace(features=of_version_2(each.features)) for each in reports]
        return await teach_site(store, [each._replace(terms=NO_TERMS) for each in older])

    for user, raw in KEPT.items():
        site.put(user, raw)
    site.put("kit", KEPT["kay"])
    with monkeypatch.context() as patched:
        patched.setattr(run, "teach_site", as_release_1_1)
        patched.setattr(account, "FEATURE_VERSION", 2)
        await site.sync(engine)
    await tell(engine, phish(RAY), "spam")
    assert await labels_of(engine.store, KEPT.values()) == ["ham"] * 3
    assert (await site.sync(engine)).outweighed == 4
    assert await labels_of(engine.store, KEPT.values()) == [None] * 3
    await check_counts_equal_lessons(engine.store)


async def test_an_answer_or_a_rescue_stands(site, engine):
    await tell(engine, phish(RAY), "spam")
    site.put("kit", KEPT["kay"])  # the first to teach it, whose lesson has the features
    junked, kept = site.put("kim", KEPT["kim"], "Junk"), site.put("ken", KEPT["ken"])
    await site.sync(engine)
    site.put("kay", KEPT["kay"], flags="RS")
    site.move(junked, "")
    site.move(kept, "", "RS")
    site.put("kit", tagged(filed := phish("kit@example.org")), "Orders")
    for outweighed in 1, 1:
        assert (await site.sync(engine)).outweighed == outweighed
        assert await labels_of(engine.store, [*KEPT.values(), filed]) == ["ham"] * 4
        await check_counts_equal_lessons(engine.store)


async def test_a_doubted_report_keeps_its_copies_from_being_learned(site, engine):
    await tell(engine, newsletter(RAY, 1), "ham")
    await tell(engine, newsletter(RAY, 2), "ham")
    start = await stored_counts(engine.store)
    assert (await tell(engine, newsletter(RAY), "spam", RAY)).site == "doubted"
    site.put("kay", newsletter("kay@example.org"))
    await site.sync(engine)
    assert await stored_counts(engine.store) == start


@pytest.mark.parametrize("is_personalised", [True, False])
async def test_one_user_does_not_outweigh_a_newsletters_crowd(site, engine, is_personalised):
    def copy(user, issue=0):
        return newsletter(f"{user}@example.org" if is_personalised else "all@example.org", issue)

    for number in range(CROWD):
        site.put(f"u{number}", copy(f"u{number}"))
    for issue in 1, 2:
        site.put("u0", copy("u0", issue), days=10 + 7 * issue)
    await site.sync(engine)
    start = await stored_counts(engine.store)
    assert (await tell(engine, copy("ray"), "spam", RAY)).site == "doubted"
    assert await stored_counts(engine.store) == start
    await tell(engine, copy("ray"), "spam")
    assert (await verdict(engine, copy("zed"))).verdict == "spam"


@pytest.mark.parametrize("is_personalised", [True, False])
@pytest.mark.parametrize("dmarc", [None, "pass"])
async def test_one_report_outweighs_a_phish_that_a_crowd_has_kept(
    site, services_with, is_personalised, dmarc
):
    def copy(user):
        return phish(user if is_personalised else "all@example.org", dmarc=dmarc)

    engine, kept = services_with(**CHECKED), [f"u{number}@example.org" for number in range(CROWD)]
    for number, user in enumerate(kept):
        site.put(user, copy(user), days=10 + number % 3)
    await site.sync(engine)
    assert (
        await report(engine, read(copy(RAY), engine.settings()), "spam", RAY, None)
    ).site == "taught"
    assert (await site.sync(engine)).outweighed == CROWD
    assert (await verdict(engine, copy("zed@example.org"))).verdict == "spam"


@pytest.mark.parametrize(("limit", "label"), [(1, None), (0, "ham")])
async def test_a_report_over_the_limit_outweighs_unless_all_are_personal(
    site, services_with, limit, label
):
    engine = services_with(user_daily_lessons=limit)
    await tell(engine, mail.NEW_SPAM, "spam", RAY)
    site.put("kay", KEPT["kay"])
    assert (await tell(engine, phish(RAY), "spam", RAY)).site == "over_limit"
    await site.sync(engine)
    assert await labels_of(engine.store, [KEPT["kay"], phish(RAY)]) == [label, None]
    await tell(engine, phish(RAY), None, RAY)
    assert await labels_of(engine.store, [KEPT["kay"]]) == ["ham"]


async def test_a_report_over_the_limit_does_nothing_to_another_domain(site, services_with):
    engine, bo = services_with(user_daily_lessons=1), "bo@b.example"
    await tell(engine, mail.NEW_SPAM, "spam", RAY)
    site.put(bo, phish(bo))
    await site.sync(engine)
    before = await verdict(engine, phish(bo), bo)
    await tell(engine, phish(RAY), "spam", RAY)
    assert await verdict(engine, phish(bo), bo) == before


async def test_the_mailbox_of_an_alias_of_several_users_is_skipped(site, services_with, tmp_path):
    (virtual := tmp_path / "virtual").write_text(f"sales@example.org {RAY}, kay@example.org\n")
    engine = services_with(aliases_file=virtual)
    site.put("sales", phish(RAY))
    with pytest.raises(BadInput, match="alias of several"):
        await site.sync(engine)
    site.put("kay", mail.NEW_HAM)
    assert [name for name, _ in (await site.sync(engine)).skipped] == ["sales@example.org"]
    assert await labels_of(engine.store, [phish(RAY), mail.NEW_HAM]) == [None, "ham"]


async def test_a_domains_junk_and_reports_leave_anothers_lessons_alone(site, services_with):
    engine, start = services_with(**CHECKED), await stored_counts(services_with().store)
    ann, amy, bea, bo = "ann@a.example", "amy@a.example", "bea@b.example", "bo@b.example"
    before = await verdict(engine, newsletter(bo), bo)
    site.put(ann, newsletter(ann), "Junk")
    theirs = site.put(bea, newsletter(bea), flags="")
    assert (await site.sync(engine)).confined == 1
    assert (await verdict(engine, newsletter(amy, 1), amy)).verdict == "spam"
    assert await verdict(engine, newsletter(bo), bo) == before
    theirs = site.move(theirs, "Junk")
    assert (await site.sync(engine)).confined == 0
    assert (await verdict(engine, newsletter(bo), bo)).verdict == "spam"
    site.move(site.put(bo, newsletter(bo)), "")
    site.put(amy, newsletter(amy))
    await report(engine, read(newsletter(bea), engine.settings()), "ham", bea, None)
    await report(engine, read(newsletter(ann), engine.settings()), "spam", ann, None)
    await site.sync(engine)
    assert await labels_of(engine.store, map(newsletter, [ann, amy, bo])) == [None, None, "ham"]
    await check_counts_equal_lessons(engine.store)
    for user in ann, bea:
        await report(engine, read(newsletter(user)).id, None, user, None)
    await forget_synced(engine.store, None)
    assert await stored_counts(engine.store) == start


@pytest.mark.parametrize("is_personalised", [True, False])
async def test_a_domain_can_junk_what_another_keeps(site, services_with, is_personalised):
    def copy(user, issue=0):
        return newsletter(user if is_personalised else "all@lists.example", issue)

    engine, amy, bo = services_with(**CHECKED), "amy@a.example", "bo@b.example"
    for user in [f"u{number}@b.example" for number in range(CROWD)]:
        site.put(user, copy(user))
    await site.sync(engine)
    before, start = await verdict(engine, copy(bo), bo), await stored_counts(engine.store)
    for user in "ann@a.example", "al@a.example":
        await report(engine, read(copy(user), engine.settings()), "spam", user, None)
    await site.sync(engine)
    assert await verdict(engine, copy(bo), bo) == before
    assert [(await verdict(engine, copy(amy, n), amy)).verdict for n in (0, 1)] == ["spam"] * 2
    await check_counts_equal_lessons(engine.store)
    for user in "ann@a.example", "al@a.example":
        await report(engine, read(copy(user)).id, None, user, None)
    assert await stored_counts(engine.store) == start
    await report(engine, read(copy(amy), engine.settings()), "spam", amy, None)
    await weigh_again(engine.store, is_from_mailbox)
    await forget_synced(engine.store, engine.model_of("u0@b.example"))
    await check_counts_equal_lessons(engine.store)


async def test_our_own_move_teaches_nothing_and_the_users_move_back_is_a_rescue(site, engine):
    raw, model = KEPT["kay"], engine.model_of("kay@example.org")
    mail_id = read(raw).id
    await tell(engine, phish(RAY), "spam")
    move = Move(mail_id, mail_id, mail_id, "spam", 0, (), (), 1, is_done=True)
    await engine.store.moves.change(model, mail_id, lambda _: move)
    path = site.put("kay", raw, "Junk")
    await site.sync(engine)
    assert await labels_of(engine.store, [raw]) == [None]
    site.move(path, "")
    for _ in range(2):
        await site.sync(engine)
        assert await labels_of(engine.store, [raw]) == ["ham"]
        assert await engine.store.moves.of(model) == {}


def test_the_nightly_sync_does_not_turn_a_marked_phish_into_ham(authority, start, redis):
    daemon, last_week = start(), datetime.now() - timedelta(days=7)
    with closing(DovecotStore(authority, kinds := ["maildir", "mdbox"])) as dovecot:
        for kind in kinds:
            client = dovecot.new_user(kind, kind)
            client.append("INBOX", phish(f"{kind}@example.org"), [r"\Seen"], last_week)
        daemon.report("spam", phish(RAY))
        before = daemon.classify(phish("zed@example.org"))
        daemon.run("sync", "--doveadm", "--dovecot-config", dovecot.folder / "dovecot.conf")
        assert daemon.classify(phish("zed@example.org")) == before
        assert before["verdict"] == "spam"
        daemon.report("forget", phish(RAY))
        assert daemon.classify(phish("zed@example.org"))["verdict"] == "ham"
