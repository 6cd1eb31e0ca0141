"""What is read of PDF, Word and Excel files, whatever they declare."""

import gc
import hashlib
import os
import random
import signal
import subprocess
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import pytest

from nbfilter import tokens
from nbfilter.admin.explanation.meanings import meaning_of
from nbfilter.helpers.processes import Cap
from nbfilter.helpers.reader import Reader, read_capped, read_here
from nbfilter.mail.content.documents import opening
from nbfilter.mail.content.documents.finding import MAX_DOCUMENTS
from nbfilter.mail.content.documents.opening import open_file
from nbfilter.mail.reading import read
from nbfilter.mail.site import ANY_SITE
from tests.support.basics import ROOT, until
from tests.support.messages import documents, mail
from tests.support.messages.documents import attached, docx, lines, pdf, pdf_of, run, stream, zipped

ADDRESS = "https://casino.example/win"
PITCH = {"grüsse", "jackpot", "url:casino.example"}
FIELD = f'HYPERLINK "{ADDRESS}"'
FILES = {
    "pdf": pdf_of("Grüße, jackpot", ADDRESS),
    "pdf after junk": b"junk " * 200 + pdf_of("Grüße, jackpot", ADDRESS),
    "pdf with a written address": pdf_of(f"Grüße, jackpot at {ADDRESS}"),
    "pdf that opens an address": pdf(
        lines("Grüße, jackpot"), catalog=b"/OpenAction<</S/URI/URI(%b)>>" % ADDRESS.encode()
    ),
    "pdf with a note": pdf(
        lines("Grüße"),
        annotations=documents.link(ADDRESS)
        + b"<</Subtype/FreeText/Rect[0 0 595 842]/AP<</N 3 0 R>>>>",
        more=[stream(lines("jackpot"), b"/Subtype/Form/BBox[0 0 595 842]")],
    ),
    "docx": docx(run("Grüße"), run("jack") + run("pot", "<w:b/>"), address=ADDRESS),
    "docx with a field": docx(run("Grüße, jackpot") + f"<w:instrText>{FIELD}</w:instrText>"),
    "docx with a page": docx(more={"word/a.htm": f"<a href={ADDRESS}>Grüße, jackpot</a>"}),
    "docx under other names": docx(
        address=ADDRESS, more={"other/text.xml": "<p><t>Grüße, jackpot</t></p>"}
    ),
    "xlsx": documents.xlsx("Grüße", "jackpot", address=ADDRESS),
    "xlsx without shared strings": documents.xlsx(
        cells=f'<c><is><t>Grüße</t></is></c><c t="str"><f>HYPERLINK("{ADDRESS}")</f>'
        "<v>jackpot</v></c>"
    ),
    "odt": zipped(
        {"content.xml": f'<text:p>Grüße <text:a href="{ADDRESS}">jackpot</text:a></text:p>'}
    ),
    "doc": documents.old_word(f"Grüße\r\x13{FIELD}\x14jack", "pot\x15"),
    "xls": documents.old_excel("Grüße, jackpot", ADDRESS),
    "rtf": rb"{\rtf1 Gr\'fc\'dfe\par jackpot {\field{\*\fldinst %b}}}" % FIELD.encode(),
    "xml of Word 2003": (
        '<?xml version="1.0"?><?mso-application progid="Word.Document"?>'
        f'<w:p><w:hlink w:dest="{ADDRESS}"><w:t>Grüße, jackpot</w:t></w:hlink></w:p>'
    ).encode(),
}
DECLARED = [
    ("application/octet-stream", ""),
    ("image/jpeg", "photo.jpg"),
    ("application/zip", "files.zip"),
    ("text/plain", ""),
    ("text/html", "page.html"),
    ("message/rfc822", "note.eml"),
]


def with_files(*files):
    return mail.multipart(b"\nSee the walrus.", *map(attached, files))


def signs(*files):
    found = {each for each in tokens(with_files(*files)) if each.startswith("document:")}
    assert all("document:" not in meaning_of(each) for each in found)
    return {each.removeprefix("document:") for each in found} - {"attached"}


@pytest.mark.parametrize("kind", FILES)
def test_text_and_links_are_read(kind):
    raw = mail.multipart(attached(FILES[kind], "data", "application/octet-stream"))
    assert set(tokens(raw)) >= PITCH
    assert signs(FILES[kind]) == set()
    assert read_here(raw).id == read(raw).id


@pytest.mark.parametrize("kind", ["pdf", "docx", "xls"])
def test_whatever_type_and_name_they_declare(kind):
    for content_type, name in DECLARED:
        raw = mail.multipart(attached(FILES[kind], name, content_type))
        assert set(tokens(raw)) >= PITCH, content_type
    assert set(tokens(mail.forwarded(with_files(FILES[kind])))) >= PITCH


def test_other_files_and_talk_of_pdfs_are_no_documents():
    archive = attached(zipped({"a.txt": "jackpot"}), "a.zip", "application/zip")
    talk = b"\nIt starts with %PDF-1.4, as it should."
    found = tokens(mail.multipart(talk, archive, mail.attachment(3000), attached(b"")))
    assert [each for each in found if each.startswith("document")] == []


def test_text_that_poses_as_a_document_keeps_its_words():
    assert "jackpot" in tokens(mail.html("%PDF-1.4 <p>jackpot"))


def test_only_the_first_pages_are_read():
    found = tokens(with_files(pdf(*map(lines, ["first", "second", "third", "fourth"]))))
    assert [word for word in ("first", "third", "fourth") if word in found] == ["first", "third"]


@pytest.mark.parametrize("paint", documents.FAINT)
def test_faint_text_in_a_pdf_is_set_apart(paint):
    found = open_file(pdf(lines("padding here", documents.FAINT[paint]) + lines("a jackpot")))
    assert (found.text.split(), found.faint_text.split()) == (["a", "jackpot"], ["padding", "here"])


@pytest.mark.parametrize("look", ["<w:vanish/>", '<w:color w:val="FFFFFF"/>', '<w:sz w:val="2"/>'])
def test_faint_text_in_word_is_set_apart(look):
    found = open_file(docx(run("jack") + run("padding", look) + run("pot") + run("here", look)))
    assert (found.text.split(), found.faint_text.split()) == (["jackpot"], ["padding", "here"])


SCRIPT = b"<</S/JavaScript/JS(app.alert(1))>>"
SIGNS = {
    "password": [
        documents.locked_pdf(),
        documents.compound({"EncryptedPackage": b""}),
        documents.old_word("text", flags=0x100),
        documents.old_excel("text", ADDRESS, is_locked=True),
        zipped({"content.xml": "?", "META-INF/manifest.xml": "<manifest:encryption-data/>"}),
    ],
    "script": [
        pdf(lines("text"), catalog=b"/OpenAction" + SCRIPT),
        pdf(lines("text"), catalog=b"/OpenAction" + SCRIPT.replace(b"Java", b"J#61va")),
        pdf(lines("text"), more=[stream(b"9 0 " + SCRIPT, b"/Type/ObjStm/N 1/First 4")]),
        docx(run("text"), more={"word/vbaProject.bin": ""}),
        documents.old_word("text", more={"Macros": b""}),
    ],
    "no-text": [pdf(b""), pdf(lines("text"), b""), pdf(lines("scan", b"3 Tr")), docx()],
    "unreadable": [b"%PDF-1.4 cut off", b"no PDF at all", docx("<"), FILES["doc"][:600]],
}


@pytest.mark.parametrize("sign", SIGNS)
def test_signs(sign):
    assert [signs(file) for file in SIGNS[sign]] == [{sign}] * len(SIGNS[sign])


def test_the_hash_goes_by_the_file_and_the_wording_by_all_but_numbers():
    def hashes(number, address=ADDRESS, name="a.pdf"):
        file = pdf_of(f"Invoice {number} for oak planks is due by the end of May", address)
        found = tokens(mail.multipart(attached(file, name)))
        assert f"document-hash:{hashlib.sha256(file).hexdigest()[:32]}" in found
        return {each for each in found if each.startswith("document-")}

    others = hashes(17, name="b.pdf"), hashes(18), hashes(17, "https://other.example")
    assert [len(hashes(17) & each) for each in others] == [2, 1, 0]


def test_damaged_files_give_what_is_left_of_them():
    dice = random.Random(1)
    for file in FILES.values():
        for _ in range(10):
            damaged = bytearray(file)
            damaged[dice.randrange(8, len(file))] = dice.randrange(256)
            assert "walrus" in tokens(with_files(bytes(damaged)))
    assert open_file(docx(run("jackpot"), "<broken")).text.split() == ["jackpot"]


def test_files_that_unpack_to_much_give_little():
    entities = "".join(f'<!ENTITY e{n + 1} "{f"&e{n};" * 10}">' for n in range(12))
    expanding = f'<!DOCTYPE t [<!ENTITY e0 "{"ha " * 100}">{entities}]><t>&e12;</t>'
    long = docx(run("\ufdfa " * 1_000_000))
    found = set(tokens(with_files(zipped({"word/document.xml": expanding}), long, FILES["pdf"])))
    assert found >= PITCH | {"walrus"}


def test_documents_past_the_limit_are_not_opened():
    assert signs(*[FILES["pdf"]] * MAX_DOCUMENTS) == set()
    assert signs(*[FILES["pdf"]] * MAX_DOCUMENTS, documents.locked_pdf()) == {"over-cap"}


async def test_a_document_that_crashes_or_never_ends_costs_the_message_nothing_else(monkeypatch):
    def crashing(content, most_chars):
        if b"crash" in content:
            os.kill(os.getpid(), signal.SIGKILL)
        return open_file(content, most_chars)

    monkeypatch.setattr(opening, "open_file", crashing)
    monkeypatch.setattr("nbfilter.helpers.reader.full_cap", lambda _: Cap(0.5, 10**8))
    page = b"Content-Type: text/html\n\n<b>walrus</b>"
    reader = Reader()
    reader.start()
    for bad in (b"%PDF-crash", documents.endless_pdf()):
        raw = mail.multipart(page, attached(bad), attached(FILES["pdf"]))
        found = await reader.read(raw, ANY_SITE)
        assert set(found.shown_features()) >= {
            *read(raw).shown_features(),
            *PITCH,
            "document:over-cap",
        }
    assert read_capped(raw, ANY_SITE) == read_here(raw) == found


def test_threads_can_share_the_python_api():
    words = [f"walrus{letter}" for letter in "abcdefgh"]
    with ThreadPoolExecutor(4) as threads:
        found = threads.map(tokens, [with_files(pdf_of(word)) for word in words])
    assert [word in each for word, each in zip(words, found, strict=True)] == [True] * len(words)


_IN_A_NEW_PROCESS = """
import asyncio, sys, nbfilter, nbfilter.cli.main, nbfilter.daemon.worker
from nbfilter.helpers.reader import ANY_SITE, Reader
raw, reader = sys.stdin.buffer.read(), Reader()
reader.start()
assert "jackpot" in nbfilter.tokens(raw)
assert "jackpot" in asyncio.run(reader.read(raw, ANY_SITE)).shown_features()
print(sys.modules.keys() & {"pypdfium2", "olefile", "xlrd", "striprtf"})
"""


def test_only_helpers_load_the_libraries():
    raw, command = (
        with_files(FILES["pdf"], FILES["docx"]),
        [sys.executable, "-c", _IN_A_NEW_PROCESS],
    )
    assert subprocess.check_output(command, input=raw, cwd=ROOT) == b"set()\n"


def test_a_daemon_learns_a_document_by_its_messages_id_and_forgets_it(daemon, sink):
    daemon.teach_samples()
    minutes = "The committee met on Tuesday to discuss the agenda and the figures for the project"
    first, copy, last = (with_files(pdf_of(f"{minutes} {number}")) for number in range(3))
    assert daemon.send(first)[:3] == "250"
    mail_id = until(lambda: daemon.events("message"))[0]["id"]
    daemon.report("spam", id=mail_id)
    assert daemon.send(copy)[:3] == "250"
    copy_id = until(lambda: daemon.events("message")[1:])[0]["id"]
    assert "reported as spam before" in until(lambda: daemon.run("explain", copy_id).stdout)
    daemon.report("forget", id=mail_id)
    assert daemon.send(last)[:3] == "250"
    assert [each.verdict == "spam" for each in sink.messages] == [False, True, False]
    assert sink.messages[0].rest == first


@pytest.mark.parametrize("kind", ["doc", "xls"])
def test_an_opened_file_does_not_stay_in_memory(kind):
    padding = 1_000_000
    raw = mail.multipart(attached(FILES[kind] + bytes(padding)))
    opening.open_part(raw, 0, 1)  # this loads the library
    gc.disable()
    tracemalloc.start()
    try:
        assert "jack" in opening.open_part(raw, 0, 1).text
        assert tracemalloc.get_traced_memory()[0] < padding
    finally:
        tracemalloc.stop()
        gc.enable()
