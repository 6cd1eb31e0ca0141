"""The users behind the aliases of `aliases_file`: who they are, and what of theirs applies."""

import pytest

from nbfilter.admin.doctor.aliases import check_aliases
from nbfilter.admin.doctor.findings import Grade
from nbfilter.admin.erasing import erase_user
from nbfilter.admin.rules import add_rules, list_rules, set_thresholds
from nbfilter.admin.users import is_known
from nbfilter.engine.alias_file import alias_file
from nbfilter.engine.gate import correspondents
from nbfilter.engine.gate.verdict import Origin, result_for
from nbfilter.engine.learning.reports import forget_user
from nbfilter.engine.users import aliases_of, canonical, users_behind, users_of_all, users_of_each
from nbfilter.errors import BadInput, SettingsError
from nbfilter.mail.reading import read
from nbfilter.rules.rule import Rule, Thresholds
from nbfilter.settings.schema import Settings
from tests.support.engine.lessons import teach_samples, tell
from tests.support.messages import mail
from tests.support.messages.letters import letter, reply, sent

ANN, BOB, CY, SALES, INFO = (f"{name}@example.org" for name in "ann bob cy sales info".split())
PEST = "pest@far.example"
VIRTUAL = f"""\
{INFO} {ANN}
{SALES} {INFO}, {BOB}
{CY} {CY}, {BOB}
team@example.org {ANN}, partner@gmail.com
left@example.org left@gmail.com
abroad@example.org {ANN}, agent@partner.example
@old.example @example.org
@small.example {BOB}
ring@example.org round@example.org
round@example.org ring@example.org
"""


@pytest.fixture
def virtual(tmp_path):
    path = tmp_path / "virtual"
    path.write_text(VIRTUAL)
    return path


@pytest.fixture
async def engine(services_with, store, redis, virtual):
    await teach_samples(store)
    return services_with(
        aliases_file=virtual, reject_at=0.999, user_daily_lessons=0, redis=redis.url
    )


async def outcome(engine, raw, *recipients, at_delivery=False):
    origin = Origin.of(raw, at_delivery=at_delivery)
    result = await result_for(engine, read(raw), recipients, origin, may_reject=True)
    return "rejected" if result.reject else result.verdict.reason


@pytest.mark.parametrize(
    ("address", "settings", "users", "as_login"),
    [
        ("Info+x@OLD.example", {}, [ANN], ANN),
        (SALES, {}, [ANN, BOB], SALES),
        (CY, {}, [CY, BOB], CY),
        ("any@small.example", {}, [BOB], BOB),
        ("team@example.org", {}, [ANN], ANN),
        ("left@old.example", {}, ["left@example.org"], "left@example.org"),
        ("ring@example.org", {}, ["ring@example.org"], "ring@example.org"),
        ("abroad@example.org", {}, [ANN, "agent@partner.example"], "abroad@example.org"),
        ("abroad@example.org", {"domains": ("example.org",)}, [ANN], ANN),
        (SALES, {"aliases": {SALES: "boss@example.org"}}, ["boss@example.org"], "boss@example.org"),
        ("shop@x", {"aliases": {"shop@x": SALES}}, [ANN, BOB], "shop@x"),
        (SALES, {"aliases": {BOB: ANN}}, [ANN], ANN),
        ("info", {"login_domain": "example.org"}, [ANN], ANN),
    ],
)
def test_the_users_behind_an_address(virtual, address, settings, users, as_login):
    settings = Settings(aliases_file=virtual, **settings)
    assert (users_behind(address, settings), canonical(address, settings)) == (users, as_login)


def test_a_system_account_is_not_caught_by_the_catch_all_of_a_virtual_domain(virtual):
    virtual.write_text(f"example.org virtual\n{SALES} ann, bob@localhost\n@example.org cy\n")
    settings = Settings(aliases_file=virtual, login_domain="example.org")
    assert (users_behind(SALES, settings), users_behind(ANN, settings)) == ([ANN, BOB], [CY])
    assert [canonical(each, settings) for each in ("ann", ANN, "bob", BOB)] == [ANN, ANN, BOB, BOB]
    assert users_behind(SALES, Settings(aliases_file=virtual)) == ["ann", "bob"]


def test_a_users_aliases_are_found(virtual):
    names = ["info", "sales", "team", "abroad"]
    expected = {f"{name}@{domain}" for name in names for domain in ("example.org", "old.example")}
    assert set(aliases_of(ANN, Settings(aliases_file=virtual))) == {*expected, "ann@old.example"}


async def test_a_shared_copy_is_blocked_once_all_its_users_block_it(engine):
    await add_rules(engine, [Rule("block", PEST, ANN)])
    asked = INFO, "info@old.example", SALES, "team@example.org"
    found = [await outcome(engine, letter(PEST), each) for each in asked]
    assert found == ["rejected", "rejected", "model", "blocked"]  # a forward keeps its copy
    await add_rules(engine, [Rule("block", PEST, BOB)])
    assert await outcome(engine, letter(PEST), SALES) == "rejected"
    await set_thresholds(engine, Thresholds(BOB, mode="tag-only"))
    assert await outcome(engine, letter(PEST), SALES) == "blocked"


async def test_a_rule_for_an_alias_covers_all_behind_it(engine):
    whose = SALES, "team@example.org", "left@example.org"
    await add_rules(engine, [Rule("block", PEST, who) for who in whose])
    found = [await outcome(engine, letter(PEST), each) for each in (*whose, ANN)]
    assert found == ["rejected", "rejected", "rejected", "model"]


async def test_at_delivery_a_mailbox_that_lists_itself_is_alone(engine):
    await add_rules(engine, [Rule("block", PEST, CY)])
    await set_thresholds(engine, Thresholds(BOB, mode="off"))
    assert await outcome(engine, letter(PEST), CY) == "unfiltered"
    assert await outcome(engine, letter(PEST), CY, at_delivery=True) == "rejected"
    reached = users_of_each([CY, SALES], engine.settings(), at_delivery=True)
    assert reached == {CY: [CY], SALES: [ANN, BOB]}


async def test_members_reports_and_correspondents_apply_to_an_alias(engine):
    async def verdicts(raw):
        return [(await engine.classify(read(raw), each)).verdict for each in (ANN, BOB, SALES)]

    await tell(engine, mail.NEW_HAM, "spam", INFO)
    assert await verdicts(mail.NEW_HAM) == ["spam", "ham", "ham"]
    await tell(engine, mail.NEW_HAM, "spam", BOB)
    assert await verdicts(mail.NEW_HAM) == ["spam", "spam", "spam"]
    await tell(engine, mail.NEW_SPAM, "ham", BOB)
    assert await verdicts(mail.NEW_SPAM) == ["spam", "ham", "ham"]
    with pytest.raises(BadInput, match="alias of several users"):
        await tell(engine, mail.NEW_SPAM, "spam", SALES)
    assert set(await engine.store.users()) == set(map(engine.store.model_of, (ANN, BOB)))

    await correspondents.note_submission(engine, sent(SALES, "a@b", "1@x"), ANN, SALES, ["a@b"])
    assert await outcome(engine, reply("a@b", "1@x", mail.SPAMS[0]), SALES) == "correspondent"


async def test_lessons_from_before_the_file_apply_and_can_be_undone(engine):
    async def verdicts():
        return [(await engine.classify(read(mail.NEW_HAM), each)).verdict for each in (INFO, SALES)]

    before = engine.without_aliases_file()
    for alias in INFO, SALES:
        await tell(before, mail.NEW_HAM, "spam", alias)
    assert await verdicts() == ["spam", "spam"]
    assert (await tell(engine, mail.NEW_HAM, None, SALES)).result == "forgotten"
    assert await verdicts() == ["spam", "ham"]
    assert (await tell(engine, mail.NEW_HAM, None, ANN)).result == "forgotten"
    assert await verdicts() == ["ham", "ham"]
    await tell(before, mail.NEW_HAM, "spam", INFO)
    assert (await forget_user(engine, ANN, 0), await verdicts()) == (1, ["ham", "ham"])


async def test_erasing_takes_a_users_own_aliases_and_spares_the_shared_ones(engine):
    before, store = engine.without_aliases_file(), engine.store
    for name in INFO, SALES, "gone@small.example", BOB:
        await tell(before, mail.NEW_HAM, "spam", name)
    await add_rules(engine, [Rule("block", PEST, who) for who in (INFO, SALES)])
    assert await is_known(engine, ANN)
    await erase_user(engine, ANN)
    assert BOB in (await erase_user(engine, "gone@small.example")).notes[-1]
    assert set(await store.users()) == set(map(store.model_of, (SALES, BOB)))
    assert [rule.who for rule in await list_rules(engine)] == [SALES]
    with pytest.raises(BadInput, match="nothing was erased"):
        await erase_user(engine, "other@small.example")


async def test_many_large_aliases_are_not_all_followed_nor_rejected_for(services_with, virtual):
    members = [f"m{number}@example.org" for number in range(30)]
    virtual.write_text(f"@small.example {' '.join(members)}\n")
    engine = services_with(aliases_file=virtual, reject_at=0.999, max_recipients=40)
    recipients = [f"r{number}@small.example" for number in range(4)]
    assert users_of_all(recipients, engine.settings()) == [*members, *recipients[2:]]
    await add_rules(engine, [Rule("block", PEST, "@small.example")])
    assert await outcome(engine, letter(PEST), recipients[0]) == "rejected"
    assert await outcome(engine, letter(PEST), *recipients) == "blocked"


def test_only_a_whole_and_settled_file_replaces_the_map(virtual):
    settings = Settings(aliases_file=virtual)
    file = alias_file(settings)

    def after_two_looks():
        file.look()
        file.look()
        return canonical(INFO, settings), str(file.trouble or "")

    assert after_two_looks() == (ANN, "")
    virtual.write_text(f"{INFO} {CY}\n")
    assert (file.look(), canonical(INFO, settings)) == (False, ANN)
    virtual.write_text(VIRTUAL.replace(ANN, BOB) + "\n")
    assert after_two_looks() == (BOB, "")
    for text, cause in ("", "half written"), (VIRTUAL[:25], "half written"), ("\0", "not text"):
        virtual.write_text(text)
        user, trouble = after_two_looks()
        assert (user, cause in trouble) == (BOB, True)
    virtual.unlink()
    assert after_two_looks() == (
        BOB,
        f"aliases_file: cannot read {virtual}: No such file or directory",
    )
    assert check_aliases(settings)[0].grade == Grade.FAIL
    virtual.write_text("# none\n")
    assert after_two_looks() == (INFO, "")


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("hash:/etc/postfix/virtual", "without hash:"),
        ("proxy:mysql:/etc/postfix/aliases.cf", "cannot read a mysql table"),
        ("regexp:virtual", "cannot read a regexp table"),
        (".", "plain file"),
    ],
)
def test_a_table_that_is_no_text_file_is_named(tmp_path, name, cause):
    with pytest.raises(SettingsError, match=cause):
        canonical(ANN, Settings(aliases_file=tmp_path / name))


def test_doctor_names_what_will_not_work_as_meant(virtual):
    lines = f"lonely@x\nwebmaster {ANN}\nb@x {BOB} # for now\nx.org ,\nc@x @example.org, {BOB}\n"
    virtual.write_text(VIRTUAL + lines)
    ok, *warnings = check_aliases(Settings(aliases_file=virtual))
    assert ok == (Grade.OK, "aliases", f"{virtual} has 14 entries, and forwards to gmail.com")
    causes = [
        "line 11 has no",
        "ring@example.org, round@example.org:",
        "addresses: b@x",
        "starts with a domain: c@x",
        "webmaster",
    ]
    for cause, warning in zip(causes, warnings, strict=True):
        assert (warning.grade, cause in warning.text) == (Grade.WARN, True)
