"""The map in Postfix's virtual format: as it is read, and beside the real Postfix."""

import codecs
import random
import re
import smtplib
import subprocess
from collections import defaultdict

import pytest

from nbfilter.errors import BadInput
from nbfilter.rules.aliases import AliasMap
from tests.support.basics import free_port, until
from tests.support.servers.mail_servers import Postfix

MAP = b"""\
# Sales
example.org  virtual
sales@example.org  ann@example.org,
# on leave: cy@example.org

   bob@example.org
info@example.org\tsales@example.org
"""
NAMES = ["ann", "bob", "cy", "di", "ed", "ann+x", "bob+y", '"a b"', '"c,d"']


def delivered(aliases, address):
    return {route[-1] for route in aliases.routes(address)}


@pytest.mark.parametrize(
    "saved",
    [
        MAP,
        MAP.replace(b"\n", b"\r\n"),
        MAP.replace(b"\n", b"\r"),
        MAP.replace(b"\n", b" \t\n\n"),
        MAP.upper().rstrip(),
        codecs.BOM_UTF8 + MAP,
        b"# caf\xe9\n" + MAP,
    ],
)
def test_a_file_means_the_same_however_it_was_saved(saved):
    aliases = AliasMap(saved)
    assert (len(aliases.entries), aliases.skipped) == (3, [])
    assert aliases.routes("info@example.org") == [
        ("info@example.org", "sales@example.org", f"{name}@example.org") for name in ("ann", "bob")
    ]


def test_a_bad_line_is_passed_over_and_named():
    lines = [b" a@x z@x", b"b@x", b'"c@x z@x', b"d\xe9@x z@x", b"e@x y@x", b"E@x z@x", b"f: z@x"]
    aliases = AliasMap(b"\n".join([*lines, b'"g"@x z@x', b"h@x z@x"]))
    assert aliases.entries == {"e@x": "y@x", "h@x": "z@x"}
    causes = [
        "continues no",
        "no address",
        "unmatched",
        "UTF-8",
        "repeats e@x",
        "aliases(5)",
        "quo",
    ]
    assert [line for line, _ in aliases.skipped] == [1, 2, 3, 4, 6, 7, 8]
    assert all(cause in why for cause, (_, why) in zip(causes, aliases.skipped, strict=True))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (b"/^(.*)@old$/ $1@new\nif /x/\n/a/ b\nendif\n", "regexp"),
        (b"user = mail\npassword=secret\nquery = SELECT a FROM b\n  WHERE c='%s'\n", "SQL"),
        (b"postmaster: root\nroot:\tann, bob\n", r"aliases\(5\)"),
        (b"\0\0\0\0a\x15\x06\0", "the file that postmap reads"),
        (MAP.decode().encode("utf-16"), "UTF-16"),
    ],
)
def test_another_kind_of_file_is_named(text, cause):
    with pytest.raises(BadInput, match=cause):
        AliasMap(text)


def test_any_text_is_read_and_followed_or_refused():
    dice, followed = random.Random(1), 0
    pieces = [*'ab@@+.,;"\\()<># \t\n\n=:/\u00a0\u00df', "a@x ", "@x ", "\na ", "\na@x "]
    for _ in range(600):
        try:
            aliases = AliasMap("".join(dice.choices(pieces, k=20)).encode(), "x")
        except BadInput:
            continue
        for address in (*aliases.entries, "a+b@x", ""):
            followed += any(len(route) > 1 for route in aliases.routes(address))
    assert followed > 150


def random_entries(dice, number):
    """A small map with domains and bare names of its own, and addresses to send to."""
    domains = [f"a{number}.example", f"b{number}.example"]
    bare = [f"local{number}{letter}" for letter in "pq"]
    addresses = [f"{name}@{domain}" for name in NAMES for domain in domains]
    targets = [*addresses, *bare, f"{bare[0]}+z", "far@away.example"]
    keys = [*addresses, *bare, *[f"@{domain}" for domain in domains]]
    lines = [f"{domains[0]} anything"]
    for key in dice.choices(keys, k=9):
        listed = dice.choices(targets, k=dice.choice([1, 1, 2, 3]))
        if key[0] != "@" and dice.random() < 0.3:
            listed.insert(dice.randrange(len(listed) + 1), key)
        if dice.random() < 0.1:
            listed[-1] = dice.choice(["Some One <{}>", "{} (a, note)"]).format(listed[-1])
        if dice.random() < (0.5 if key[0] == "@" else 0.1):
            # Alone: whatever virtual(5) says, Postfix 3.7 makes one broken address of a list.
            listed = [f"@{dice.choice(domains)}"]
        value = dice.choice(
            [", ", ",", ",\n  ", "\n# a, b\n\t, "] + [" "] * ("<" not in listed[-1])
        )
        lines.append(dice.choice([str, str.upper])(f"{key}\t{value.join(listed)}"))
    asked = [f"{bare[0]}@example.org", f"{bare[1]}+w@mx.example.org", f"cy+w@{domains[0]}"]
    return lines, [*asked, *dice.sample(addresses, 5)]


def entries_at_the_limits():
    lines, asked = [], []
    for size in (999, 1000):
        lines += [
            f"n{step}@deep{size}.example n{step + 1}@deep{size}.example" for step in range(size)
        ]
        asked.append(f"n0@deep{size}.example")
    for size in (1000, 1001):
        lines.append(f"all@wide{size}.example" + " one@away.example" * size)
        asked.append(f"all@wide{size}.example")
    lines += ["grows@odd.example grows+more@odd.example", "none@odd.example ,"]
    lines += ['"needless"@odd.example a@odd.example', "dot@odd.example a@odd.example., b # note"]
    return lines, [
        *asked,
        *[f"{name}@odd.example" for name in ("grows", "none", "needless", "dot")],
    ]


def test_mail_goes_where_postfix_delivers_it(keep, tmp_path):
    dice = random.Random(25)
    maps = [entries_at_the_limits(), *[random_entries(dice, number) for number in range(25)]]
    text = "".join(f"{line}\n" for lines, _ in maps for line in lines)
    asked = [address for _, addresses in maps for address in addresses]
    settings = {
        "virtual_alias_maps": "hash:$config_directory/virtual",
        "virtual_alias_domains": "",
        "myorigin": "example.org",
        "recipient_delimiter": "+",
        "relay_domains": "",
        "local_transport": "discard",
        "local_recipient_maps": "",
    }
    postfix = keep(
        Postfix("milter", free_port(), 0, "discard", settings=settings, front={"smtpd_milters": ""})
    )
    (postfix.folder / "virtual").write_text(text)
    subprocess.run(["postmap", "-c", postfix.folder, postfix.folder / "virtual"], check=True)
    postfix.command("postfix", "reload")

    queue_ids = {}
    with smtplib.SMTP("127.0.0.1", postfix.port, "client.example") as client:
        client.ehlo()
        for address in asked:
            client.mail("")
            if client.docmd("RCPT", f"TO:<{address}>")[0] == 250:
                code, reply = client.data("Subject: a\n\nb\n")
                if code == 250:
                    queue_ids[address] = reply.split()[-1].decode()
            client.rset()
    until(lambda: postfix.log().count(": removed") == len(queue_ids))
    by_postfix = defaultdict(set)
    for queue_id, to in re.findall(r"(\w+): to=<(.*?)>, .*status=sent", postfix.log()):
        by_postfix[queue_id].add(to.lower().replace('"', ""))

    aliases = AliasMap(text.encode(), "example.org", "mx.example.org")
    ours = {address: delivered(aliases, address.replace('"', "")) for address in asked}
    pairs = {address: (ours[address], by_postfix[queue_ids.get(address)]) for address in asked}
    assert [(address, *pair) for address, pair in pairs.items() if pair[0] != pair[1]] == []
    sizes = [len(each) for each in ours.values()]
    assert (sizes[:4], sizes.count(0) > 5, sum(size > 1 for size in sizes) > 30) == (
        [1, 0, 1, 0],
        True,
        True,
    )
