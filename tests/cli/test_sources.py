"""Finding mail in files, mailboxes and index files, as people really keep them."""

import bz2
import gzip
import lzma

import pytest
import zstandard

from nbfilter.errors import BadInput
from nbfilter.mail.reading import read
from nbfilter.sources.files import Finder
from nbfilter.sources.index import read_index
from tests.support import mail

TRICKY = mail.message("From here on\n\nFrom the start, at 10:30\nNote: no header\n>From quoted")
THREE = [mail.NEW_HAM, TRICKY, mail.NEW_SPAM]


@pytest.fixture
def finder(keep):
    return keep(Finder())


def ids(items):
    return [read(item.load()).id for item in items]


@pytest.mark.parametrize("ending", [b"\n", b"\r\n"])
@pytest.mark.parametrize("escaped", [True, False])
@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize(
    "separator",
    [
        b"From a@example.net Mon Mar  2 09:00:00 2026",
        b"From - Mon Mar 02 09:00:00 +0000 2026",
        b"From a",
    ],
)
def test_an_mbox_gives_its_messages(finder, tmp_path, ending, escaped, pack, separator):
    bodies = [raw.replace(b"\nFrom ", b"\n>From ") if escaped else raw for raw in THREE]
    text = b"\r\n".join(separator + b"\r\n" + raw for raw in bodies).replace(b"\r\n", ending)
    (tmp_path / "box").write_bytes(pack(text))
    assert ids(finder.find(str(tmp_path / "box"))) == [read(raw).id for raw in THREE]


def test_a_maildir_gives_its_messages_and_leaves_its_other_folders_alone(finder, tmp_path):
    packers = [bytes, gzip.compress, bz2.compress, lzma.compress, zstandard.compress]
    for folder in ("cur", "new", "tmp", ".Junk/cur"):
        (tmp_path / folder).mkdir(parents=True)
    for number, pack in enumerate(packers):
        (tmp_path / f"cur/{number}.host:2,S").write_bytes(pack(mail.HAMS[number]))
    (tmp_path / "new/5.host").write_bytes(mail.HAMS[5])
    for name in ("tmp/half", ".Junk/cur/1", "dovecot.index", "dovecot-uidlist"):
        (tmp_path / name).write_bytes(mail.NEW_SPAM)
    assert ids(finder.find(str(tmp_path))) == [read(raw).id for raw in mail.HAMS[:6]]
    skipped = [name.rpartition("/")[2] for name, _ in finder.skipped]
    assert skipped == [".Junk", "dovecot-uidlist", "dovecot.index"]


def test_a_folder_is_searched_and_what_is_no_mail_is_reported(finder, tmp_path):
    (tmp_path / "2025").mkdir()
    (tmp_path / "2025/one.EML").write_bytes(b"three small words")
    (tmp_path / "two").write_bytes(mail.NEW_HAM)
    (tmp_path / "notes.txt").write_text("Remember the milk")
    (tmp_path / "cut.gz").write_bytes(gzip.compress(mail.NEW_SPAM)[:-20])
    (tmp_path / "loop").symlink_to(tmp_path)
    assert [item.load() for item in finder.find(str(tmp_path))] == [
        b"three small words",
        mail.NEW_HAM,
    ]
    assert [cause[:14] for _, cause in finder.skipped] == [
        "the compressed",
        "a separate fol",
        "it has no mail",
    ]


@pytest.mark.parametrize(
    "text",
    [
        "spam a b.eml\nham c",
        "\ufeffSPAM\ta b.eml \r\n\r\n# a comment\r\n  Ham   ./c\r\n",
        '"spam","a b.eml"\rham;c;\r',
    ],
)
def test_an_index_as_people_save_it(tmp_path, text):
    for name in ("a b.eml", "c"):
        (tmp_path / name).write_text(name)
    (tmp_path / "index").write_bytes(text.encode())
    items = read_index(tmp_path / "index")
    assert [(item.label, item.load()) for item in items] == [("spam", b"a b.eml"), ("ham", b"c")]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"ham index\neggs index", "line 2: expected"),
        (b"\nham gone", "line 2: there is no file"),
        ("ham index".encode("utf-16"), "not UTF-8"),
        (b"\n", "no messages"),
    ],
)
def test_a_bad_index_names_its_fault(tmp_path, content, cause):
    (tmp_path / "index").write_bytes(content)
    with pytest.raises(BadInput, match=cause):
        read_index(tmp_path / "index")
