"""Training from the IMAP folders of a real Dovecot."""

import hashlib
import imaplib
from contextlib import closing

import pytest

from nbfilter.admin.model import training
from nbfilter.cli.mail.sources import progress_bar
from nbfilter.errors import BadInput
from nbfilter.sources import batches
from nbfilter.sources.imap import connection
from nbfilter.sources.imap import folder as imap
from nbfilter.sources.imap.connection import Secret, address_of
from nbfilter.store.redis import keys
from tests.support.daemon import run
from tests.support.messages import mail
from tests.support.servers.dovecot_store import PASSWORD, TOKEN


@pytest.fixture
def user(request):
    return hashlib.sha256(request.node.name.encode()).hexdigest()[:8]


@pytest.fixture
def client(dovecot, user):
    with dovecot.new_user(user) as logged_in:
        logged_in.create_folder("Junk")
        yield logged_in


@pytest.fixture
def folder_of(dovecot, user, client, tmp_path, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", str(dovecot.folder / "ca.pem"))

    def opened(name, label="spam", secret=None, max_bytes=1_000_000):
        url, chosen = dovecot.url(user, name), secret or Secret(PASSWORD)
        return closing(imap.ImapFolder(url, label, lambda _: chosen, tmp_path, max_bytes))

    return opened


@pytest.fixture
def fetches(monkeypatch):
    """The UIDs of each request for contents."""
    requests, contents = [], imap.ImapFolder.contents

    def counted(folder, uids):
        requests.append(uids)
        return contents(folder, uids)

    monkeypatch.setattr(imap.ImapFolder, "contents", counted)
    return requests


@pytest.fixture
def teach(folder_of, services_with, fetches):
    async def taught(name="Junk", label="spam", user=None, **options):
        fetches.clear()
        with folder_of(name, label, **options) as folder:
            return await training.train_on(services_with(), [], [folder], user, progress_bar)

    return taught


def test_it_is_verified_read_only_and_learns_again_what_the_model_lost(
    dovecot, user, client, redis, tmp_path
):
    client.create_folder("#spam")
    client.multiappend("#spam", mail.SPAMS)
    client.multiappend("INBOX", mail.HAMS[:5])
    places = "--spam", dovecot.url(user, "#spam"), "--ham", dovecot.url(user, "INBOX", "imap")
    settings = {"NBFILTER_REDIS": redis.url, "NBFILTER_DATA_DIR": tmp_path}
    untrusting = run("train", *places, status=1, NBFILTER_IMAP_PASSWORD=PASSWORD, **settings)
    assert "CERTIFICATE_VERIFY_FAILED" in untrusting.stderr

    settings["SSL_CERT_FILE"] = dovecot.folder / "ca.pem"
    run("export", tmp_path / "empty", **settings)
    first = run("train", *places, NBFILTER_IMAP_PASSWORD=PASSWORD, **settings).stdout
    assert "12 spam and 5 ham" in first
    run("import", tmp_path / "empty", **settings)
    again = run("train", *places, NBFILTER_IMAP_TOKEN=f"{TOKEN}{user}@example.org", **settings)
    assert again.stdout.startswith("17 learned")
    client.select_folder("INBOX")
    assert len(client.search("UNSEEN")) == 5


async def test_only_what_the_model_lacks_is_fetched(client, teach, fetches, store, tmp_path):
    client.multiappend("Junk", mail.SPAMS[:3])
    assert (await teach()).results["learned"] == 3
    (progress,) = (tmp_path / "imap").iterdir()
    progress.write_text(progress.read_text()[:-5])  # as a kill would leave it
    client.append("Junk", mail.NEW_SPAM)
    assert (await teach()).results == {"unchanged": 3, "learned": 1}
    assert len(fetches[0]) == 2
    assert (await teach()).results == {"unchanged": 4}
    assert fetches == []

    assert (await teach(label="ham")).results["relabelled"] == 4
    assert (await teach(label="ham", user="a@example.org")).results["learned"] == 4
    assert (await teach(label=None)).results["forgotten"] == 4
    assert (await teach()).results["learned"] == 4
    await store.client.call("FLUSHALL")
    await store.open()
    assert (await teach(label="ham", user="a@example.org")).results["learned"] == 4


async def test_a_users_faded_lesson_is_fetched_again(client, teach, fetches, store, services_with):
    client.append("Junk", mail.NEW_SPAM)
    for _ in range(2):
        await teach(user="a@example.org")
    assert fetches == []
    await store.client.call("DEL", keys.of_model(services_with().model_of("a@example.org")).counts)
    await teach(user="a@example.org")
    assert fetches == [[1]]


async def test_newer_features_have_everything_fetched_again(client, teach, fetches, monkeypatch):
    client.multiappend("Junk", mail.SPAMS[:3])
    await teach()
    monkeypatch.setattr(training, "FEATURE_VERSION", training.FEATURE_VERSION + 1)
    await teach()
    assert sorted(fetches[0]) == [1, 2, 3]


async def test_a_progress_file_of_release_1_0_hides_nothing(
    dovecot, user, client, teach, services_with, tmp_path
):
    client.multiappend("Junk", mail.SPAMS[:2])
    validity = client.select_folder("Junk")[b"UIDVALIDITY"]
    identity = f"{services_with().model_of('')} {dovecot.url(user, 'Junk')} {validity}"
    (tmp_path / "imap").mkdir()
    name = hashlib.sha256(identity.encode()).hexdigest()[:24]
    (tmp_path / f"imap/{name}.spam").write_text("1\n2\n")
    assert (await teach()).results["learned"] == 2


async def test_a_message_in_both_folders_keeps_its_first_label(client, folder_of, services_with):
    for name in ("Junk", "INBOX"):
        client.append(name, mail.NEW_SPAM)
    for result in ("learned", "unchanged"):
        with folder_of("Junk") as junk, folder_of("INBOX", "ham") as inbox:
            tally = await training.train_on(services_with(), [], [junk, inbox], None, progress_bar)
        assert +tally.results == {result: 1}
        assert [cause for _, cause in tally.skipped] == ["it was given as both spam and ham"]


@pytest.mark.parametrize("name", ["a?b", "Ärger #1", "[Gmail] 100%"])
async def test_a_folder_is_the_one_that_was_named(client, teach, name):
    client.create_folder(name)
    client.append(name, mail.NEW_SPAM)
    assert (await teach(name)).results["learned"] == 1


@pytest.mark.parametrize(
    ("name", "secret", "cause"),
    [
        ("Spam", Secret(PASSWORD), "Its folders include: INBOX, Junk"),
        ("Junk", Secret("hunter2"), "Authentication failed"),
        ("Junk", Secret("hunter2", is_token=True), "Authentication failed"),
    ],
)
def test_a_failure_names_its_cause_and_no_secret(folder_of, name, secret, cause):
    with pytest.raises(BadInput, match=cause) as failure:
        folder_of(name, secret=secret)
    assert secret.text not in str(failure.value)


@pytest.mark.parametrize(
    "url",
    ["imaps://a@h#spam", "imaps://h/x", "imaps://a:hunter2@h/x", "imaps://a@b:hunter2/@h/x"],
)
def test_a_wrong_url_is_refused_and_not_repeated(url):
    with pytest.raises(BadInput) as failure:
        address_of(url)
    assert "hunter2" not in str(failure.value)


def test_no_reply_grows_with_the_folder(client, folder_of, monkeypatch):
    client.multiappend("Junk", [mail.message() for _ in range(300)])
    client.select_folder("Junk")
    client.delete_messages([1, 2, 51, 300])
    client.uid_expunge([1, 51])
    with folder_of("Junk") as folder:
        monkeypatch.setattr(imaplib, "_MAXLINE", 600)
        monkeypatch.setattr(connection, "UIDS_A_SEARCH", 50)
        assert folder.uids() == [*range(3, 51), *range(52, 300)]


async def test_what_is_too_large_or_damaged_is_skipped_and_the_rest_learned(
    dovecot, user, client, teach, fetches, monkeypatch
):
    client.multiappend("Junk", [mail.message(b"x" * 60_000), mail.NEW_SPAM, *mail.SPAMS[:6]])
    for path in (dovecot.mail_of(user) / ".Junk").glob("*/*"):
        if path.read_bytes() == mail.NEW_SPAM.replace(b"\r\n", b"\n"):
            path.chmod(0)
    monkeypatch.setattr(batches, "_MAX_FETCHED_BYTES", 2 * max(map(len, mail.SPAMS)))
    tally = await teach(max_bytes=50_000)
    assert tally.results["learned"] == 6
    assert {name.rpartition(";")[2]: cause for name, cause in tally.skipped} == {
        "UID=1": "it is larger than max_message_bytes (50,000)",
        "UID=2": "the server failed to send it",
    }
    assert len(fetches) > 1


async def test_a_server_that_sends_nothing_is_given_up(dovecot, user, client, teach, monkeypatch):
    client.multiappend("Junk", mail.SPAMS)
    for path in (dovecot.mail_of(user) / ".Junk").glob("*/*"):
        path.chmod(0)
    monkeypatch.setattr(connection, "_MAX_FAILURES_IN_A_ROW", 3)
    with pytest.raises(BadInput, match="keeps failing"):
        await teach()
