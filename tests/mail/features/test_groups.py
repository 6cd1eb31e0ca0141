"""Every kind of feature, in its group. If this has to change, so must FEATURE_VERSION."""

from itertools import islice

import pytest

from nbfilter import tokens
from nbfilter.mail.content.documents.finding import Document
from nbfilter.mail.features.groups import FEATURE_VERSION, LAYOUTS, Groups
from nbfilter.mail.reading import read
from nbfilter.mail.site import PlainSite
from tests.support.messages import mail

SITE = PlainSite(authserv_ids=("mx.acme.example",))
MESSAGE = f"""\
Authentication-Results: mx.acme.example; dkim=pass header.d=bulk.example; dmarc=fail
Received: from out.bulk.example ([203.0.113.9]) by mx.acme.example with ESMTP id 1; now
From: Deals Team <deals@shop-billing.example>
Reply-To: other@elsewhere.example
Subject: Winter sale!
Date: Mon, 2 Mar 2026 09:00:00 +0100
Content-Type: multipart/mixed; boundary=b

--b
Content-Type: text/html; charset=utf-8

<p align=center style="COLOR: red">FREE, guaran<b></b>teed {"and " * 70} later <i hidden>secret</i>
<a href="https://www.shop.example/offers/42">Look</a><img src="https://shop-billing.example/a.gif">
--b
Content-Type: application/pdf; name=bill.pdf; name*0=x; name*=y

--b
Content-Type: application/pdf; name=bill.pdf

--b--
""".encode()
BILL = Document("Feed the walrus by the end of May", "", ["https://a1.pay.example"], {"script"})
EXPECTED = Groups(
    sender="sender:deals@shop-billing.example",
    headers="order:from>reply-to header:from=deals header:date=+0100 shape:reply-to=a@a.a"
    " relay:203.0.113",
    route="received:esmtp",
    domain="domain:shop-billing.example",
    name="name:deals+team",
    impersonation="impersonation:reply-to-elsewhere",
    authentication="auth:dmarc=fail auth:dkim=pass-for-another-domain vouched-by:bulk.example"
    " failed:shop-billing.example",
    failure="auth:sender=failed",
    verified_domain="",
    forgery="",
    false_name="",
    look_alike="",
    subject="subject:winter subject:!",
    subject_letters="subject-chars:win",
    from_letters="from-chars:deal",
    opening_words="winter guaranteed",
    opening_style="typed:FREE, stem:guara",
    opening_fragments="form:A, chars:wint",
    later_words="later look",
    document_words="document:attached walrus",
    unseen_words="hidden:secret",
    link_hosts="url:shop.example url-shape:a.a.a",
    link_words="",
    link_texts="link-text:look",
    markup="tag:p html:align=center",
    styles="css:color:red",
    structure="part:text/html charset:utf-8 encoding:text/html/ extension:pdf file:bill"
    " mime:bad-parameter trick:split-word",
    measures="",
    document_hosts="url:pay.example url-shape:a9.a.a",
    document_signs="document:script",
    document_hashes="document-hash:e3b0c44298fc1c149afbf4c8996fb924",
    document_wording="document-wording:0c263c3e6e9699d275ec1c34645070f9",
    likenesses="like:shopbllllng",
    domain_pieces="like:shop",
    domain_readings="domain:shop-biiling.example domain:shop-bllllng.example",
    like_known_domain="impersonation:domain-like-a-known-one",
    known_name_new_address="impersonation:known-name-new-address",
    forgery_source="",
    reader_tally="marker:reader-2",
    authentication_tally="marker:authentication",
    bait="bait:8490af81bc70ddbf",
    own_links="",
)


def kinds(found):
    return {feature.partition(":")[0] if ":" in feature else "word" for feature in found}


@pytest.mark.parametrize("group", Groups._fields)
def test_a_group_has_these_kinds_and_no_others(group):
    found = read(MESSAGE, SITE, opened={-1: BILL})
    texts = (feature.decode() for feature in found.feature_texts)
    groups = Groups(*[set(islice(texts, size)) for size in found.sizes])
    got, expected = getattr(groups, group), set(getattr(EXPECTED, group).split())
    assert got >= expected
    assert kinds(got) == kinds(expected)
    assert FEATURE_VERSION == 3


STORED_ORDERS = {
    1: "sender headers route opening_words opening_style opening_fragments later_words structure",
    2: """
        sender headers route domain name impersonation authentication failure subject
        subject_letters from_letters opening_words opening_style opening_fragments later_words
        unseen_words link_hosts link_words link_texts markup styles structure measures likenesses
        domain_pieces like_known_domain known_name_new_address reader_tally authentication_tally
    """,
    3: """
        sender headers route domain name impersonation authentication failure verified_domain
        forgery false_name look_alike subject subject_letters from_letters opening_words
        opening_style opening_fragments later_words document_words unseen_words link_hosts
        link_words link_texts markup styles structure measures document_hosts document_signs
        document_hashes document_wording likenesses domain_pieces domain_readings
        like_known_domain known_name_new_address forgery_source reader_tally authentication_tally
        bait own_links
    """,
}


def test_groups_keep_their_order_in_every_version():
    for layout in LAYOUTS.values():
        assert list(layout) == [group for group in Groups._fields if group in layout]
    for version, stored in STORED_ORDERS.items():
        assert list(LAYOUTS[version]) == stored.split()


def test_nothing_comes_between_the_groups_that_the_scorer_takes_as_one_stretch():
    order = " ".join(Groups._fields)
    assert "forgery false_name look_alike" in order
    assert "later_words document_words unseen_words" in order


def test_the_scorers_helpers_are_not_shown():
    assert kinds(tokens(MESSAGE)).isdisjoint({"like", "marker"})


def signs(sender, headers="", site=SITE):
    raw = mail.message(headers=headers).replace(b"someone@example.net", sender.encode(), 1)
    raw = raw.replace(b"you@example.org", b"you@hosted.test")
    shown = read(raw, site).shown_features()
    return {feature.partition(":")[2] for feature in shown if feature.startswith("impersonation:")}


@pytest.mark.parametrize(
    ("sender", "expected"),
    [
        ("Ann <ann@shop.example>", set()),
        ("Acme IT <it@mail.acme.example>", set()),
        ('"ann@shop.example" <ann@news.shop.example>', set()),
        ('"boss@bank.example" <x@free.example>', {"address-in-name"}),
        ('"boss@acme.example" <x@free.example>', {"address-in-name", "our-domain-in-name"}),
        ("Аcme Support <x@free.example>", {"our-domain-in-name"}),
        ("x@acrne.example", {"domain-like-ours"}),
        ("x@acme.test", {"domain-like-ours"}),
        ("x@acme-payroll.example", {"domain-like-ours"}),
        ("x@acme.example.evil.example", {"domain-like-ours"}),
        ("x@hotsed.net", {"domain-like-ours"}),  # like that in To
        ("x@xn--micrsoft-qbh.example", {"domain-in-look-alikes"}),
        ("x@bücher.example", set()),
    ],
)
def test_signs_of_impersonation(sender, expected):
    assert signs(sender) == expected


def test_a_reply_address_and_our_own_domain_failing():
    assert signs("a@shop.example", "Reply-To: b@help.shop.example\n") == set()
    assert signs("a@shop.example", "Reply-To: b@free.example\n") == {"reply-to-elsewhere"}
    failed = "Authentication-Results: mx.acme.example; dmarc=fail\n"
    assert signs("it@acme.example", failed) == {"our-domain-fails"}
    assert signs("it@shop.example", failed) == set()
    assert signs("x@0ur-firm.example", site=PlainSite(domains=(".our-firm.example",))) == {
        "domain-like-ours"
    }
