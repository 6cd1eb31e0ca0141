"""This release's commands beside the real earlier releases, on one Redis."""

import json
import shlex
import subprocess

import pytest
from click.testing import CliRunner

from nbfilter.cli.main import nbfilter
from nbfilter.store.errors import OlderFormat
from nbfilter.store.redis import keys
from nbfilter.store.redis.client import Client
from nbfilter.store.store import Store
from tests.support import releases
from tests.support.basics import until
from tests.support.daemon import COMMAND, environment, run
from tests.support.engine.audit import check_counts_equal_lessons, inspect
from tests.support.engine.exports import models_in
from tests.support.messages import mail
from tests.support.messages.maildirs import Maildirs
from tests.support.servers.redis_server import RedisServer

USER = "ann@example.org"
READING = [
    "stats",
    "stats --json",
    "classify --why --explain {message}",
    f"classify --user {USER} {{message}}",
    "search",
    "search allotments",
    "search --verdict spam --json",
    "search --limit 1 --skip 1",
    "explain {id}",
    "shadow",
    "overview",
    "users",
    f"users {USER}",
    "rules",
    "thresholds",
    f"thresholds --for {USER}",
    "sync --dry-run --maildirs {maildirs}",
    "retract {id} --dry-run --maildirs {maildirs}",
    "export {export}",
    "backup {backups}",
    "brakes",
    "token",
    "doctor",
]
WRITING = [
    "import --yes {export}",
    "restore --yes {backup}",
    "train --spam {message}",
    "sync --maildirs {maildirs}",
    "retract {id} --maildirs {maildirs}",
    "forget {message}",
    "forget --id {id}",
    f"forget --user {USER}",
    "mark {id} spam",
    "allow friend@example.net",
    "block pest@example.net",
    "rules --remove pest@example.net",
    f"thresholds --for {USER} --spam-at 0.7",
    f"thresholds --for {USER} --remove",
    "prune",
    "token --for @example.org",
    f"release {USER}",
]
MAY_FAIL = {"doctor", f"release {USER}"}
"""An older store has findings, and no brakes."""
OTHERS = {"setup", "serve", "config", "tokens", "evaluate", "completion"}
"""The daemon migrates, setup runs other commands, and the rest do not use Redis."""


FORMAT_OF = {"1.0": 1, "1.1": 2}


@pytest.fixture(scope="module", params=FORMAT_OF)
def release(request):
    return request.param


@pytest.fixture(scope="module")
def older(release, tmp_path_factory):
    return releases.variables_for(releases.check_out(release, tmp_path_factory.mktemp("releases")))


@pytest.fixture
def redis(keep):
    return keep(RedisServer("appendonly yes", "appendfsync no", "enable-debug-command local"))


def contents(redis):
    """A digest of each key, except the lease that a daemon keeps taking."""
    names = set(redis.client.keys()) - {keys.UPKEEP_LOCK.encode()}
    return {name: redis.client.execute_command("DEBUG", "DIGEST-VALUE", name) for name in names}


def test_every_command_is_known_to_read_or_to_write():
    listed = {line.split()[0] for line in READING + WRITING}
    assert set(nbfilter.list_commands(None)) == listed | OTHERS


def test_reading_answers_as_after_migrating_and_only_writing_migrates(
    start, redis, sink, release, older, tmp_path
):
    old = start(variables=older).teach_samples()
    old.report("spam", mail.NEW_HAM, user=USER)
    for raw in mail.message("The minutes are attached.", "Allotments"), *[mail.NEW_SPAM] * 2:
        old.send(raw)
    until(lambda: redis.client.xlen(keys.HISTORY) == 3)
    (message := tmp_path / "message").write_bytes(mail.NEW_HAM)
    (site := Maildirs(tmp_path / "mail")).put("ann", mail.message("Lunch at noon?"), flags="RS")
    export, mail_id = tmp_path / "model.gz", sink.messages[0].id

    def answer(line):
        files = {
            "export": export,
            "backups": tmp_path,
            "backup": max(tmp_path.glob("*.tar"), default=0),
        }
        typed = line.format(message=message, id=mail_id, maildirs=site.pattern, **files)
        done = CliRunner().invoke(nbfilter, [*shlex.split(typed), "--config", old.config])
        assert done.exit_code == 0 or line in MAY_FAIL, (line, done.output, done.exception)
        assert ("can no longer use it" in done.stderr) == (line in WRITING)
        return models_in(export.read_bytes()) if line.startswith("export") else done.stdout

    before = contents(redis)
    answers = {line: answer(line) for line in READING}
    assert contents(redis) == before
    assert json.loads(answers.pop("stats --json"))["format"] == FORMAT_OF[release]
    assert answers.pop("backup {backups}").startswith("Wrote")
    assert "restart the daemon" in answers["doctor"]
    assert f"format {FORMAT_OF[release]}" in answers.pop("doctor")
    assert [mail_id in answers[line] for line in READING if "search" in line] == [1, 1, 0, 0]
    assert old.classify(mail.NEW_SPAM)["verdict"] == "spam"
    old.stop()

    answers = {line: answer(line) for line in answers}  # the history may have grown
    inspect(redis.url, Store.open)
    assert {line: answer(line) for line in answers} == answers
    for line in WRITING:
        redis.client.set(keys.FORMAT_KEY, FORMAT_OF[release])
        answer(line)
        assert int(redis.client.get(keys.FORMAT_KEY)) == keys.FORMAT, line


async def test_a_reader_that_tries_to_write_is_refused(store, redis):
    redis.client.set(keys.FORMAT_KEY, 1)
    before, reader = contents(redis), Store(Client(redis.url), migrates=False)
    await reader.open()
    with pytest.raises(OlderFormat, match="older release"):
        await reader.client.call("SET", keys.marked("id"), 1)
    with pytest.raises(OlderFormat):
        await reader.note_mixed(1, 1)
    assert contents(redis) == before
    await reader.client.close()


@pytest.mark.parametrize("user", [None, USER])
def test_an_older_train_stops_when_the_store_is_migrated(redis, older, tmp_path, user):
    messages = [("spam", mail.message(f"Offer number {number}")) for number in range(5000)]
    index = mail.write_index(tmp_path / "mail", messages)
    command = [*COMMAND, "train", "--index", index, "--redis", redis.url]
    command += ["--user", user] if user else []

    async def lessons(store):
        return (await store.size(store.model_of(user) if user else keys.SITE)).spam

    with subprocess.Popen(command, env=environment(**older), stderr=subprocess.PIPE) as old:
        until(lambda: redis.client.keys("*:lessons"), 60)
        when_migrated = inspect(redis.url, lessons)
        assert b"the model was replaced" in old.stderr.read()
    under_way = 1 if user else 0  # a user's commit does not look at the site
    assert when_migrated <= inspect(redis.url, lessons) <= when_migrated + under_way < len(messages)
    inspect(redis.url, check_counts_equal_lessons)


def test_the_seal_outlasts_an_import_and_the_older_release_is_refused(redis, older, tmp_path):
    (message := tmp_path / "message").write_bytes(mail.NEW_SPAM)
    train = ["train", "--spam", message, "--redis", redis.url]
    run(*train, **older)
    meta = keys.of_model(keys.SITE).meta
    older_key = redis.client.hget(meta, "key")
    for command in "export", "import":
        arguments = [command, str(tmp_path / "model.gz"), "--redis", redis.url]
        assert CliRunner().invoke(nbfilter, arguments, env=environment()).exit_code == 0
    assert redis.client.hget(meta, "key") != older_key

    before, variables = contents(redis), environment(**older)
    done = subprocess.run([*COMMAND, *train, "--user", USER], env=variables, capture_output=True)
    assert (done.returncode, contents(redis)) == (1, before)
    assert b"upgrade nbfilter" in done.stderr
