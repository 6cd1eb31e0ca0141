"""The commands, as a user types them."""

import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from nbfilter import tokens
from tests.support.basics import free_port
from tests.support.daemon import run
from tests.support.messages import mail

SPAM, HAM = mail.SAMPLES / "spam.mbox", mail.SAMPLES / "ham.mbox"
NEW_SPAM = mail.SAMPLES / "new-spam.eml"


def test_train_classify_and_forget_with_a_private_redis(tmp_path):
    data = "--data-dir", tmp_path / ("long" * 30)
    (tmp_path / "more").mkdir()
    (tmp_path / "more/blank.eml").write_text("\n")
    training = "train", "--spam", SPAM, "--ham", HAM, "--ham", tmp_path / "more", *data
    done = run(*training)
    assert done.stdout.startswith("24 learned, 0 relabelled, 0 unchanged, 1 skipped.")
    assert "blank.eml: the message is blank" in done.stderr
    assert run(*training).stdout.startswith("0 learned, 0 relabelled, 24 unchanged")

    explained = run("classify", "--explain", NEW_SPAM, *data).stdout.splitlines()
    assert (explained[0].startswith(f"{NEW_SPAM}: spam p="), len(explained)) == (True, 14)
    lines = run("classify", "--json", "--scorer", "textbook", HAM, *data).stdout.splitlines()
    assert [json.loads(line)["verdict"] for line in lines] == ["ham"] * 12

    assert run("train", "--ham", "-", *data, stdin=mail.SPAMS[0]).stdout.startswith(
        "0 learned, 1 rel"
    )
    assert run("forget", SPAM, NEW_SPAM, *data).stdout.startswith("12 forgotten, 1 unknown")
    with ThreadPoolExecutor(3) as pool:  # they share one server, whichever starts it
        outputs = list(pool.map(lambda _: run("stats", "--json", *data).stdout, range(3)))
    assert [json.loads(text)["messages"] for text in outputs] == [{"spam": 0, "ham": 12}] * 3
    assert not (data[1] / "redis/redis.sock").exists()


def test_a_message_given_with_both_labels_does_not_flip_on_a_rerun(redis):
    arguments = "train", "--spam", NEW_SPAM, "--ham", NEW_SPAM, "--redis", redis.url
    assert "both spam and ham" in run(*arguments).stderr
    assert run(*arguments).stdout.startswith("0 learned, 0 relabelled, 1 unchanged, 1 skipped")


def test_a_users_lessons_from_the_command_line(daemon):
    daemon.teach_samples().run("train", "--spam", mail.SAMPLES / "new-ham.eml", "--user", "a@x")
    assert ": spam" in daemon.run("classify", "-", "--user", "a@x", stdin=mail.NEW_HAM).stdout
    assert daemon.run("forget", "--user", "a@x", "--since", "2999-01-01").stdout == "0 forgotten.\n"
    assert daemon.run("forget", "--user", "a@x", "--since", "1h").stdout == "1 forgotten.\n"
    assert "erased" in daemon.run("forget", "--user", "a@x", "--erase").stdout
    assert daemon.stats()["users"] == 0


def test_tokens_needs_no_redis_and_prints_no_control_characters():
    assert run("tokens", NEW_SPAM, PATH="").stdout.splitlines() == tokens(mail.NEW_SPAM)
    assert "\x1b" not in run("tokens", "-", stdin=mail.message("Red \x1b[31m")).stdout


@pytest.mark.parametrize(
    ("arguments", "status", "cause"),
    [
        ("serve --listn x", 2, "--listn"),
        ("serve --reject-at 5", 2, "--reject-at"),
        ("serve --workers 0", 2, "--workers"),
        ("serve --next-hop ftp://x:1", 2, "--next-hop"),
        ("stats --config gone.toml", 2, "gone.toml"),
        ("stats --data-dir /dev/null/x", 2, "/dev/null/x"),
        ("stats --redis http://:hush@x", 2, "redis: not a valid URL"),
        (f"stats --redis redis://:hush@127.0.0.1:{free_port()}", 1, "Redis is unreachable"),
        ("train", 2, "--spam"),
        ("train --spam gone", 1, "gone"),
        ("forget --user a --since then", 2, "--since"),
        ("tokens -", 1, "blank"),
        ("evaluate gone", 1, "gone"),
        ("import gone", 2, "gone"),
        ("export gone/x", 1, "gone"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_a_mistake_gives_one_line_that_names_it(arguments, status, cause):
    (line,) = run(*arguments.split(), status=status).stderr.splitlines()
    assert cause in line
    assert "hush" not in line


def test_a_missing_redis_server_is_named(tmp_path):
    assert (
        "apt install redis-server" in run("stats", "--data-dir", tmp_path, PATH="", status=2).stderr
    )


def test_shell_completion():
    script = run("completion", "bash").stdout
    assert subprocess.run(["bash", "-n"], input=script.encode()).returncode == 0
    offers = run(_NBFILTER_COMPLETE="bash_complete", COMP_WORDS="nbfilter train --sp", COMP_CWORD=2)
    assert offers.stdout.split() == ["plain,--spam"]


def test_doctor_finds_each_fault_and_says_what_to_do(daemon, redis, sink):
    assert "WARN  model: 0 spam and 0 ham" in daemon.run("doctor", status=1).stdout
    healthy = daemon.teach_samples().run("doctor").stdout
    assert {line[:2] for line in healthy.splitlines()} == {"OK"}

    sink.extensions = ["8BITMIME"]
    redis.client.config_set("appendonly", "no", "maxmemory-policy", "volatile-ttl")
    warnings = daemon.run("doctor", status=1).stdout
    assert all(advice in warnings for advice in ("lacks SMTPUTF8", "set appendonly yes"))
    assert "WARN  redis: the eviction policy volatile-ttl" in warnings

    redis.client.config_set("maxmemory", "100mb", "maxmemory-policy", "allkeys-lru")
    (daemon.data_dir / "report-token").chmod(0o644)
    sink.close()
    failures = daemon.run("doctor", "--listen", "0.0.0.0:1", status=2).stdout
    topics = [line.split(":")[0][6:] for line in failures.splitlines() if line.startswith("FAIL")]
    assert topics == ["relay", "tokens", "next hop", "redis"]
    assert "set max_model_bytes" in failures
    redis.kill()
    assert "FAIL  redis: Redis is unreachable" in daemon.run("doctor", status=2).stdout


def test_commands_that_need_no_redis_do_not_import_it():
    program = (
        "import sys, nbfilter.cli.main, nbfilter.cli.server.serve, nbfilter.cli.mail.classify, "
        "nbfilter.cli.mail.evaluate; print(*{'redis', 'aiohttp', 'aiosmtpd'} & sys.modules.keys())"
    )
    assert subprocess.check_output([sys.executable, "-c", program]).split() == []
