"""The fixtures of each storage format open whole, and all their lessons can be undone exactly."""

import json
import shutil

import pytest

from nbfilter.admin.model.live import stats
from nbfilter.engine.learning.mailboxes import forget_synced
from nbfilter.engine.learning.reports import forget_user
from nbfilter.mail.reading import read
from nbfilter.metrics import Metrics
from nbfilter.settings.schema import Settings
from nbfilter.store.backup.export import read_export
from nbfilter.store.private import PrivateRedis
from nbfilter.store.redis import keys
from tests.store.make_fixture import ANN, BO, DOUBTED_USER, HOST, SYNCED_USER, VOTERS
from tests.support.basics import ROOT
from tests.support.engine.audit import check_counts_equal_lessons, inspect, stored_counts
from tests.support.engine.gate import Engine
from tests.support.engine.lessons import tell
from tests.support.messages import mail
from tests.support.messages.maildirs import Maildirs
from tests.support.messages.mailings import newsletter, phish
from tests.support.retracting import stamped


async def undo_everything(engine, users):
    for user in users:
        assert await forget_user(engine, user, 0) == 1
        assert await stored_counts(engine.store, engine.model_of(user)) == (0, 0, {})
    for raw in mail.SPAMS + mail.HAMS:
        await check_counts_equal_lessons(engine.store, [keys.SITE])
        assert (await tell(engine, raw, None)).result == "forgotten"
    assert await stored_counts(engine.store) == (0, 0, {})


@pytest.mark.parametrize("form", ["export", "data folder"])
@pytest.mark.parametrize(
    ("number", "users"),
    [(1, [DOUBTED_USER]), (2, [DOUBTED_USER, *VOTERS]), (3, [DOUBTED_USER, *VOTERS])],
)
def test_a_fixture_opens_whole_and_can_be_undone(number, users, form, tmp_path):
    folder = ROOT / f"tests/store/format{number}"
    expected = json.loads((folder / "expected.json").read_text())["stats"]

    async def check(store):
        if form == "export":
            with (folder / "export.gz").open("rb") as file:
                await read_export(store, file)
        found = await stats(Engine(store, Settings, Metrics()))
        assert {name: found[name] for name in expected} == expected
        assert await store.client.call("GET", keys.FORMAT_KEY) == b"%d" % keys.FORMAT
        engine = Engine(store, Settings, Metrics())
        for user, verdict in (DOUBTED_USER, "spam"), ("b@example.org", "ham"):
            assert (await engine.classify(read(mail.NEW_HAM), user)).verdict == verdict
        if number > 1:
            assert len(await store.client.call("HGETALL", keys.of_model(keys.SITE).rules)) == 1
            assert len(await store.client.call("HGETALL", keys.of_model(keys.SITE).thresholds)) == 1
            synced = engine.model_of(SYNCED_USER)
            assert list((await store.ledgers.load(synced)).lessons) == [read(mail.SPAMS[0]).id]
            assert await forget_synced(store, synced) == 1
        await undo_everything(engine, users)

    if form == "data folder":
        shutil.copytree(folder / "data", tmp_path / "data")
    with PrivateRedis(tmp_path / "data").borrowed() as url:
        inspect(url, check)


@pytest.mark.parametrize("form", ["export", "data folder"])
def test_a_token_a_confined_lesson_and_a_retraction_of_format_3_still_work(form, start, tmp_path):
    folder = ROOT / "tests/store/format3/customers"
    expected = json.loads((folder / "expected.json").read_text())
    if form == "data folder":
        shutil.copytree(folder / "data", tmp_path / "data")
    daemon = start(redis=None, data_dir=tmp_path / "data", **HOST)
    if form == "export":
        daemon.run("import", folder / "export.gz")
    assert expected["stats"].items() <= daemon.stats().items()

    for user, status in (ANN, 200), (BO, 403):
        assert daemon.request("GET", f"/v1/users/{user}", token=expected["token"])[0] == status

    def is_spam_for(user):
        return daemon.classify(newsletter(user), user=user)["verdict"] == "spam"

    assert is_spam_for("amy@a.example")
    assert not is_spam_for(BO)
    daemon.run("forget", "--user", ANN, "--id", read(newsletter(ANN)).id)
    assert not is_spam_for("amy@a.example")

    site, name = Maildirs(tmp_path / "mailboxes"), expected["retracted_file"]
    site.place(BO, "Junk", "", "").with_name(name).write_bytes(stamped(phish(BO)))
    daemon.run("retract", read(phish(BO)).id, "--undo", "--maildirs", site.pattern)
    assert (site.of(BO) / "cur" / name).exists()
