"""Mail is read as its reader sees it."""

import base64
import json
import quopri

import pytest

from nbfilter import NotMail, tokens
from nbfilter.mail import mime
from nbfilter.mail.headers import split_fields
from nbfilter.mail.reading import GTUBE, check_is_mail, read
from nbfilter.mail.words import words
from tests.support import mail
from tests.support.hard_mail import HARD_MAIL


def found(raw):
    return set(tokens(raw))


def plain_words(raw):
    return {token for token in tokens(raw) if ":" not in token}


def encoded(text, charset, codec):
    headers = f"Content-Type: text/plain; charset={charset}\nContent-Transfer-Encoding: base64\n"
    return mail.message(base64.encodebytes(text.encode(codec)), headers=headers)


def test_every_source_gives_tokens():
    page = (
        b'Content-Type: text/html\n\n<p align=center><a href="http://shop.deals.example/x">Look</a>'
    )
    raw = mail.multipart(b"\nCheap cheap pills", page, mail.attachment(100, "Invoice.PDF.exe"))
    assert found(raw) >= {
        *("cheap", "pills", "look", "note", "subject:note", "header:from=someone"),
        *("url:shop.deals.example", "url:deals.example", "tag:p", "html:align=center"),
        *("file:invoice", "extension:exe", "part:application/octet-stream"),
    }
    assert tokens(raw).count("cheap") == 1


def test_what_delivery_or_another_filter_added_is_no_feature():
    added = (
        b"X-Spam-Score: 9\r\nX-Rspamd-Action: reject\r\nX-Bogosity: Spam\r\nStatus: RO\r\n"
        b"X-Virus-Scanned: yes\r\nAuthentication-Results: mx; spf=pass\r\nX-UID: 4\r\n"
    )
    tagged = mail.NEW_HAM.replace(b"Subject: ", b"Subject: ***SPAM*** ")
    assert tokens(mail.delivered(added + tagged)) == tokens(mail.NEW_HAM)
    assert tokens(b"From me Mon Mar  2 09:00:00 2026\n" + mail.NEW_HAM) == tokens(mail.NEW_HAM)
    assert tokens(b"\xef\xbb\xbf" + mail.NEW_HAM) == tokens(mail.NEW_HAM)


@pytest.mark.parametrize(
    ("text", "charset", "codec"),
    [
        ("สวัสดีครับ ยินดีต้อนรับ", "windows-874", "cp874"),
        ("שלום עולם", "iso-8859-8-i", "iso8859-8"),
        ("똠방각하 안녕하세요", "ks_c_5601-1987", "cp949"),
        ("朱镕基的免费发票", "gb2312", "gbk"),
        ("こんにちは、世界", "ISO-2022-JP", "iso-2022-jp"),
        ("Привет, мир", '"KOI8-R"', "koi8-r"),
        ("Grüße für alle", "utf-16", "utf-16"),
    ],
)
def test_a_charset_gives_the_words_of_the_same_text_in_utf8(text, charset, codec):
    expected = plain_words(encoded(text, "utf-8", "utf-8"))
    assert plain_words(encoded(text, charset, codec)) == expected > {"note"}


@pytest.mark.parametrize(
    "charset", ["unknown-8bit", '""', "invented", "idna", "unicode_escape", "a\x00b"]
)
def test_an_unknown_charset_gives_the_ascii_words(charset):
    assert found(encoded("cheap caf\xe9 pills", charset, "latin-1")) >= {"cheap", "pills"}


def test_undeclared_text_still_gives_features():
    assert "grüsse" in found(mail.message("Grüße"))
    first, second = (
        plain_words(mail.message(t.encode("gbk"))) for t in ("代开发票", "本司代开各类")
    )
    assert len(first & second) > len({"note"})


def test_headers_are_decoded():
    split = "=?utf-8?b?R3LD?=\n =?utf-8?b?vMOfZQ==?= =?iso-8859-1?q?_caf=E9?="
    assert found(mail.message(subject=split)) >= {"grüsse", "café"}
    assert "cheap" in found(mail.message(subject="=?utf-8?q?cheap_pil"))
    raw = "Subject: 免费发票\nContent-Type: text/plain; charset=gb2312\n\n".encode("gbk")
    assert "发票" in found(raw)
    named = b"Content-Disposition: attachment; filename*=utf-8''r%C3%A9sum%C3%A9.doc\n\nx"
    assert "file:résumé" in found(mail.multipart(named))


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("我们公司可以代开发票", "请问哪里能代开发票呢"),
        ("無料で会員登録できます", "今すぐ会員登録してください"),
        ("สมัครสมาชิกวันนี้", "กรุณาสมัครสมาชิก"),
    ],
)
def test_unspaced_scripts_give_features_that_recur(one, other):
    assert len(set(words(one)) & set(words(other))) >= 3


def test_words_keep_their_marks_and_are_normalised():
    assert words("नमस्ते दुनिया") == ["नमस्ते", "दुनिया"]
    assert found(mail.message("cafe\u0301 ＣＨＥＡＰ oﬃce")) >= {"café", "cheap", "office"}


@pytest.mark.parametrize(
    ("raw", "trick"),
    [
        (mail.message("buy vi\u200bag\u2060ra now"), "invisible"),
        (mail.message("buy vіаgrа now"), "look-alike"),
        (mail.message("buy 𝐯𝐢𝐚𝐠𝐫𝐚 now"), "look-alike"),
        (mail.html("buy vi<!-- x -->ag<b></b>ra now"), "split-word"),
        (mail.html("buy vi<span style='display:none'>zz</span>&#97;gra now"), "split-word"),
    ],
)
def test_a_disguised_word_gives_the_clean_word_and_a_trick(raw, trick):
    assert found(raw) >= {"buy", "viagra", "now", f"trick:{trick}"}


def test_honest_text_is_no_trick():
    assert "скидка" in found(mail.message("cкидкa"))
    honest = mail.html(
        "<p>Привет, John</p><p>می\u200cخواهم co\xadoperate <b>bold</b> <i>words</i></p>"
    )
    assert not [token for token in tokens(honest) if token.startswith("trick:")]
    assert found(honest) >= {"привет", "john", "cooperate", "bold", "words"}


@pytest.mark.parametrize(
    "markup",
    [
        "<div style='display: none'><div>inner</div>secret</div>shown",
        "<span style='FONT-SIZE:0px'>secret</span>shown",
        "<p hidden>secret<p>shown",
        "<font color=#FFFFFF>secret</font>shown",
        "<td bgcolor=black><font color=white>shown</font> <font color='#000'>secret</font></td>",
        "<div style='max-height:0;overflow:hidden'>secret</div>shown",
        "<div style='opacity:0'>secret</div><div style='opacity:0.9'>shown</div>",
        "<div style='font-size:0'>secret<span style='font-size:14px'>shown</span></div>",
        "<style>.a{display:none}@media x{.b{display:none}}</style>"
        "<i class=a>secret</i><i class=b>shown",
    ],
)
def test_hidden_text_is_kept_apart(markup):
    assert plain_words(mail.html(markup)) == {"note", "shown"}
    assert "hidden:secret" in found(mail.html(markup))


def test_scripts_styles_and_an_unseen_alternative_are_no_text():
    assert plain_words(mail.html("<script>var secret</script><style>secret{}</style>shown")) == {
        "note",
        "shown",
    }
    both = mail.multipart(b"\nsecret", b"Content-Type: text/html\n\nshown", subtype="alternative")
    assert plain_words(both) == {"note", "shown"}
    empty = mail.multipart(b"\nshown", b"Content-Type: text/html\n\n<p>", subtype="alternative")
    assert "shown" in found(empty)


def test_link_text_is_held_against_its_target():
    def misleads(target, text):
        return "trick:misleading-link" in found(mail.html(f'<a href="{target}"><b>{text}</b></a>'))

    assert misleads("http://evil.example/", "https://www.bank.example/login")
    assert misleads("http://bank.example@evil.example/", "bank.example")
    assert not misleads("https://login.bank.example/", "www.bank.example")
    assert not misleads("http://evil.example/", "our site")


def test_attached_messages_and_text_after_large_attachments_are_read():
    assert found(mail.forwarded(mail.message("innerword", subject="innersubject"))) >= {
        "innerword",
        "innersubject",
    }
    raw = mail.multipart(*[mail.attachment(2_000_000)] * 3, b"\nafterwards")
    assert "afterwards" in found(raw)
    assert "afterwards" in found(mail.message("\n" * 50_000 + "afterwards"))
    assert "afterwards" in found(mail.message("\u200b " * 20_000 + "afterwards"))


@pytest.mark.parametrize(
    "body",
    [
        base64.b64encode(b"cheap pills!!").rstrip(b"="),
        base64.b64encode("cheap pills 日本語".encode())[:-3],
        b"Y2hl!!YXAg\n*cGlsbHM=",
        base64.b64encode(b"cheap") + b"\n" + base64.b64encode(b" pills"),
        base64.b64encode(b"cheap") + b"\n\n-- \nthe list of pills",
        b"cheap pills that were never encoded",
    ],
)
def test_damaged_base64_is_read(body):
    assert found(mail.message(body, headers="Content-Transfer-Encoding: base64\n")) >= {
        "cheap",
        "pills",
    }


@pytest.mark.parametrize("used", ["a", "b", "neither"])
def test_two_boundaries(used):
    body = f"--{used}\nContent-Transfer-Encoding: quoted-printable\n\nvisible te=\nxt\n--{used}--\n"
    raw = mail.message(body, headers="Content-Type: multipart/mixed; boundary=a; boundary=b\n")
    assert "visible" in found(raw)
    assert used == "neither" or "text" in found(raw)


@pytest.mark.parametrize(
    "header",
    [
        "Message-ID: <[left]@example.net>",
        'To: "',
        "Content-Type: text/plain; name*",
        "Content-Type: text/plain; name*=a; name*0=b",
        "Content-Type: text/plain; charset*=\xff''%ff",
        "Content-Type: /",
        "Content-Type:",
        "Content-Type: multipart/mixed",
        "Subject : =?x?b?",
    ],
)
def test_a_broken_header_does_not_hide_the_body(header):
    assert "visible" in found(f"{header}\n\nvisible\n".encode("latin-1"))


@pytest.mark.parametrize("name", HARD_MAIL)
def test_pathological_mail_is_read_as_far_as_the_limits_allow(name):
    read_mail = read(HARD_MAIL[name]())
    assert b"subject:note" in read_mail.tokens
    assert len(read_mail.tokens) < 2000


def test_gtube_is_found_through_transfer_encodings():
    assert read(encoded(GTUBE, "utf-8", "utf-8")).gtube
    wrapped = quopri.encodestring(b"x" * 40 + GTUBE.encode())
    assert read(
        mail.message(wrapped, headers="Content-Transfer-Encoding: quoted-printable\n")
    ).gtube
    assert not read(mail.NEW_SPAM).gtube


def test_only_blank_and_binary_input_is_not_mail():
    for raw in (
        b"",
        b" \r\n\t",
        b"\x89PNG\r\n\x1a\n\x00\x00\x00",
        b"%PDF-1.4\n",
        bytes(range(256)),
    ):
        with pytest.raises(NotMail):
            check_is_mail(raw)
    only_a_file = b"Content-Type: application/pdf\nContent-Transfer-Encoding: base64\n\nJVBERi0="
    for raw in (
        b"three small words",
        b"Subject: only",
        b"Subject: \x01\x05\x12\x18",
        only_a_file,
        mail.message(b"\x00\x01\x02"),
    ):
        assert tokens(raw)


def expected_texts(message):
    for part in message["parts"]:
        ((kind, content),) = part["body"].items()
        if kind == "Message":
            yield from expected_texts(content)
        elif kind in ("Text", "Html") and not part.get("is_encoding_problem"):
            yield content


def test_the_shared_messages_give_the_text_that_is_expected_of_them():
    folder = mail.shared("mime")
    checked = 0
    for path in sorted(folder.rglob("*.eml")):
        raw = path.read_bytes()
        assert tokens(raw) == tokens(mail.crlf(raw)) or b"binary" in raw, path
        if path.with_suffix(".json").exists():
            fields, start = split_fields(raw)
            parts = mime.structure(fields, raw, start).parts
            ours = set(words(" ".join(part.text() for part in parts if part.is_text)))
            for text in expected_texts(json.loads(path.with_suffix(".json").read_text())):
                assert set(words(text)) <= ours, path
                checked += 1
    assert checked > 15
    assert "すみ" in found((folder / "mikel-mail/multi_charset/japanese_iso_2022.eml").read_bytes())
