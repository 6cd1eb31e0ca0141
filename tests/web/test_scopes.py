"""Two customers on one daemon. Everything of the second has "zebra" in its name."""

import json
import re
from contextlib import closing
from types import SimpleNamespace

import pytest

from nbfilter.web.app import HttpDoor
from tests.support.basics import until
from tests.support.clients.console import from_
from tests.support.clients.visitor import Visitor
from tests.support.daemon import Daemon
from tests.support.engine.gate import lone_gate
from tests.support.messages import mail
from tests.support.servers.redis_server import RedisServer
from tests.support.servers.sink import Sink

ANN, AMY, ZED = "ann@a.example", "amy@a.example", "zed@zebra.example"
DAILY_LIMIT = 5
UNKNOWN = "0" * 32
PUBLIC = {"GET /healthz", "GET /readyz", "GET /metrics", "GET /style.css"}
PUBLIC |= {"GET /login", "POST /login", "POST /logout"}
FOR_BOTH = {
    "GET /",
    "GET /v1/messages",
    "GET /v1/messages/{id}",
    "POST /v1/messages/{id}/{choice}",
    "POST /v1/feedback/{label}",
    "GET /v1/users/{user}",
    *[f"{method} /v1/rules" for method in ("GET", "POST", "DELETE")],
}
OPEN = {
    ANN: {*FOR_BOTH, "POST /"},
    "@a.example": {
        *FOR_BOTH,
        *[f"GET {top}/{each}" for top in ("", "/v1") for each in ("users", "waves/{id}")],
        *[f"GET /v1/{each}" for each in ("overview", "waves", "brakes")],
        *[f"{method} /v1/thresholds" for method in ("GET", "PUT", "PATCH", "DELETE")],
        *[
            f"{method} {path}"
            for method in ("GET", "POST")
            for path in ("/rules", "/messages/{id}")
        ],
        "GET /messages",
        "GET /users/{user}",
        "GET /users/{user}/{form}",
        "POST /users/{user}/undo",
        "POST /waves/{id}",
        "POST /v1/waves/{id}/{change}",
        "POST /v1/rules/list",
    },
}
ROUTES = sorted(
    (route.method, route.resource.canonical)
    for route in HttpDoor(lone_gate()).application().router.routes()
    if route.method != "HEAD"
)


def letter(subject, author="news@shop.example", body="Our opening hours have changed."):
    return from_(author, mail.message(body, subject))


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("scopes")
    (folder / "virtual").write_text(
        f"sales@a.example {ANN}, {ZED}\ninfo@zebra.example {ANN}\ngone@a.example {ZED}\n"
    )
    with closing(RedisServer()) as redis, closing(Sink()) as sink:
        settings = {"aliases_file": folder / "virtual", "login_domain": "a.example"}
        settings["domains"] = ["a.example", "zebra.example"]
        settings["user_daily_lessons"] = DAILY_LIMIT
        with closing(Daemon(folder, redis=redis.url, next_hop=sink.url, **settings)) as daemon:
            yield furnish(daemon.start().teach_samples(), sink)
            assert daemon.events("bug") + daemon.events("library") == []


def furnish(daemon, sink):
    def post(path, **body):
        status, answer = daemon.request("PUT" if "mode" in body else "POST", path, json.dumps(body))
        assert status == 200, answer
        return answer

    def deliver(raw, *recipients):
        assert daemon.send(raw, to=recipients).startswith("250")
        return sink.messages[-1].id

    def visitor(who):
        return Visitor(daemon.http_port, post("/v1/tokens", **{"for": who})["token"])

    post("/v1/rules", action="allow", sender="@pest.example", unverified=True, **{"for": ZED})
    post("/v1/rules", action="block", sender="@pest.example", **{"for": "@a.example"})
    post("/v1/rules", action="block", sender="@noise.example", **{"for": "@zebra.example"})
    post("/v1/thresholds", spam_at=0.987654, mode="filter", **{"for": "@zebra.example"})
    daemon.report("ham", letter("zebra plans", body="Codename quagga."), user=ZED)
    twice = letter("Twice")
    ids = SimpleNamespace(
        theirs=deliver(letter("zebra only"), ZED),
        own=deliver(mail.SPAMS[0], ANN),
        probe=deliver(letter("Probe", body="Codename quagga."), AMY),
        shared=deliver(letter("Shared"), ANN, ZED),
        by_their_rule=deliver(letter("Allowed", "ads@pest.example"), ANN, ZED),
        by_our_alias=deliver(letter("To sales"), "sales@a.example"),
        by_their_alias=deliver(letter("To info", "ads@noise.example"), "info@zebra.example"),
        passed_on=deliver(letter("Passed on"), "gone@a.example"),
        twice=deliver(twice, ANN),
    )
    assert deliver(twice, ZED) == ids.twice
    for mail_id in ids.theirs, ids.shared, ids.twice:
        daemon.report("spam", id=mail_id, user=ZED)
    ids.after_report = deliver(twice + b"Again.\r\n", ANN)
    visitors = {who: visitor(who) for who in OPEN}
    return SimpleNamespace(
        daemon=daemon,
        ids=ids,
        deliver=deliver,
        visitor=visitor,
        visitors=visitors,
        admin=visitors["@a.example"],
        ann=visitors[ANN],
    )


def filled(path, mail_id, user=ANN):
    choices = {"choice": "undo", "label": "forget", "form": "undo", "change": "undo"}
    return path.format(id=mail_id, user=user, **choices)


@pytest.mark.parametrize("who", OPEN)
def test_a_route_is_closed_unless_it_is_listed_here(site, who):
    visitor, answered = site.visitors[who], set()
    for method, path in ROUTES:
        if f"{method} {path}" not in PUBLIC:
            status, text = visitor.ask(method, filled(path, site.ids.own))
            assert status < 500, (method, path)
            assert "zebra" not in text, (method, path)
            if "does not allow this" in text:
                assert status == 403
            else:
                answered.add(f"{method} {path}")
    assert answered == OPEN[who]


@pytest.mark.parametrize("who", OPEN)
def test_no_page_or_answer_has_anything_of_the_other_customer(site, who):
    ids = [each for each in vars(site.ids).values() if each != site.ids.theirs]
    paths = [route.removeprefix("GET ") for route in OPEN[who] if route.startswith("GET")]
    for path in sorted({filled(path, mail_id) for path in paths for mail_id in ids}):
        status, text = site.visitors[who].ask("GET", path)
        assert status < 500
        assert not re.search(f"zebra|zed@|quagga|0\\.987654|{site.ids.theirs}", text), path
    seen_by_operator = json.dumps(
        [site.daemon.request("GET", f"/v1/messages/{each}") for each in ids]
    )
    assert all(word in seen_by_operator for word in ("zebra", "quagga"))


@pytest.mark.parametrize("who", OPEN)
def test_anothers_id_is_answered_like_an_unknown_one(site, who):
    asked = [route.split() for route in OPEN[who] if "{id}" in route]
    asked += [("POST", f"/v1/feedback/{label}?id={{id}}") for label in ("spam", "forget")]
    asked += [("POST", f"/v1/feedback/forget?id={{id}}&user={ANN}")]
    form = {"label": "spam", "change": "retract"}
    for method, path in asked:
        theirs, unknown = (
            site.visitors[who].ask(method, filled(path, each), form)
            for each in (site.ids.theirs, UNKNOWN)
        )
        assert (theirs, theirs[0]) == (unknown, 404), path
    _, newest = site.daemon.request("GET", f"/v1/messages/{site.ids.twice}")
    path = f"/v1/messages/{site.ids.twice}?copy={newest['copy']}"
    assert newest["recipients"] == [ZED]
    assert site.visitors[who].ask("GET", path)[0] == 404


def test_a_search_neither_finds_nor_counts_by_what_is_anothers(site):
    def total(text):
        return site.admin.json("GET", f"/v1/messages?q={text}")["total"]

    assert [total(text) for text in ("zebra", "zed", "Shared+zed", "info@zebra")] == [0] * 4
    assert [total(text) for text in ("Shared", "Shared+ann", "sales@", "Twice")] == [1, 1, 1, 2]
    site.deliver(letter("Newest"), ZED)
    found = site.admin.json("GET", "/v1/messages?limit=1")
    assert found["newest"] == found["messages"][0]["copy"]
    assert site.admin.json("GET", "/v1/overview")["messages"] == found["total"]
    assert site.admin.json("GET", "/v1/overview")["reports"] == 0
    assert site.admin.json("GET", "/v1/users?q=zed")["total"] == 0
    assert site.admin.json("GET", "/v1/users?q=gone@a.example")["total"] == 0


def test_what_is_shown_of_mail_that_others_got_too(site):
    def shown(visitor, mail_id, *fields):
        details = visitor.json("GET", f"/v1/messages/{mail_id}")
        return [details[name] for name in fields]

    ids = site.ids
    assert shown(site.admin, ids.shared, "recipients", "reply", "reports") == [[ANN], "250", []]
    assert shown(site.admin, ids.by_our_alias, "recipients") == [["sales@a.example"]]
    assert shown(site.ann, ids.by_our_alias, "recipients") == [[ANN]]
    assert shown(site.admin, ids.by_their_alias, "recipients", "reason") == [[ANN], "withheld"]
    assert shown(site.admin, ids.by_their_rule, "rule", "parts") == [None, []]
    assert shown(site.admin, ids.twice, "other_copies", "lesson") == [[], None]
    assert shown(site.admin, ids.own, "reply", "evidence") == ["250 2.0.0 Stored", []]
    assert site.admin.ask("POST", f"/v1/messages/{ids.passed_on}/spam")[0] == 403
    assert site.ann.ask("GET", f"/v1/messages/{ids.probe}")[0] == 404


def test_spellings_neither_open_nor_close_anything(site):
    holders = {
        "@B.Example": ["Bo+x@B.EXAMPLE", "bo@shop.b.example"],
        "@shop.b.example": ["bo@shop.b.example"],
        "BO+tag@b.example": ["Bo+x@B.EXAMPLE"],
        "@Bücher.example": ["bo@xn--bcher-kva.example"],
    }
    near_misses = ["bo@notb.example", "bo@b.example.net", "b.example@c.example", "bo@b.examples"]
    for recipient in [
        "Bo+x@B.EXAMPLE",
        "bo@shop.b.example",
        "bo@xn--bcher-kva.example",
        *near_misses,
    ]:
        site.deliver(letter("Spelled"), recipient)
    for who, expected in holders.items():
        found = site.visitor(who).json("GET", "/v1/messages")
        assert [to for each in found["messages"][::-1] for to in each["recipients"]] == expected
        assert found["total"] == len(expected)
    site.daemon.classify(letter("By login"), user="Ann")
    assert site.ann.json("GET", "/v1/messages?q=By+login")["total"] == 1
    assert site.admin.json("GET", "/v1/users/ANN")["user"] == ANN


@pytest.mark.parametrize("other", [None, ZED, "@zebra.example", "@example", "@nota.example"])
def test_rules_and_thresholds_of_others_cannot_be_touched(site, other):
    before = [site.daemon.request("GET", path) for path in ("/v1/rules", "/v1/thresholds")]
    whose, query = ({"for": other}, f"&for={other}") if other else ({}, "")
    rule = {"action": "block", "sender": "@pest.example", **whose}
    asked = [
        ("POST", "/v1/rules", json.dumps(rule)),
        ("DELETE", f"/v1/rules?sender=@pest.example{query}"),
        ("POST", f"/v1/rules/list?action=block{query}", "block x@x.example for amy\ny@y.example"),
        ("POST", "/rules", rule | {"change": "add"}),
        ("POST", "/rules", rule | {"change": "remove"}),
    ]
    if other:
        thresholds = json.dumps({"spam_at": 0.5, **whose})
        asked += [(method, "/v1/thresholds", thresholds) for method in ("PUT", "PATCH")]
        asked += [("DELETE", f"/v1/thresholds?for={other}"), ("GET", f"/v1/rules?for={other}")]
    for visitor in site.visitors.values():
        assert [visitor.ask(*each)[0] for each in asked] == [403] * len(asked)
    assert [site.daemon.request("GET", path) for path in ("/v1/rules", "/v1/thresholds")] == before


def test_no_alias_leads_to_anothers_user(site):
    for user in ZED, "gone@a.example", "info@zebra.example":
        assert site.admin.ask("GET", f"/v1/users/{user}")[0] == 403
        assert site.admin.ask("POST", f"/v1/feedback/spam?user={user}", letter("Any"))[0] == 403
    assert site.ann.ask("GET", f"/v1/users/{AMY}")[0] == 403


def test_own_rules_hold_and_the_log_says_who_made_them(site):
    rule = {"action": "block", "sender": "@own.example", "for": "Ann"}
    site.ann.json("POST", "/v1/rules", json.dumps(rule))
    site.admin.json("PUT", "/v1/thresholds", json.dumps({"for": AMY, "spam_at": 0.123}))
    blocked = site.deliver(letter("Blocked", "a@own.example"), ANN)
    assert site.ann.json("GET", f"/v1/messages/{blocked}")["rule"]["for"] == ANN
    assert site.ann.json("GET", "/v1/rules")["total"] == 1
    until(lambda: len(site.daemon.events("rules_changed")) == 6)
    changes = site.daemon.events("rules_changed")
    assert [each["by"] for each in changes] == ["operator"] * 4 + [ANN, "@a.example"]
    many = "".join(f"block s{n}@x.example for {ANN}\n" for n in range(20_000))
    assert site.admin.ask("POST", "/v1/rules/list", many)[0] == 400


def test_an_admin_cannot_second_their_own_report_against_the_site(site):
    mail_id = site.deliver(mail.HAMS[0] + b"Regards.\r\n", ANN, AMY, ZED)
    before = site.daemon.classify(mail.HAMS[0], user=ZED)["score"]
    details = site.admin.json("POST", f"/v1/messages/{mail_id}/spam")
    standings = {each["user"]: each["site"] for each in details["reports"]}
    assert standings == {ANN: "domain", AMY: "domain"}
    invented = site.admin.json("POST", f"/v1/feedback/spam?id={mail_id}&user=new@sub.a.example")
    assert invented["site"] == "domain"
    assert site.daemon.classify(mail.HAMS[0], user=ZED)["score"] == before
    assert site.daemon.request("GET", f"/v1/messages/{mail_id}")[1]["lesson"] is None
    assert site.admin.json("POST", f"/v1/messages/{mail_id}/undo")["reports"] == []
    by_text = site.ann.json("POST", "/v1/feedback/ham", letter("Any", body="quagga"))
    assert by_text["result"] == "learned"
    assert not {"before", "after"} & by_text.keys()


def test_invented_users_share_one_daily_limit(site):
    admin = site.visitor("@c.example")
    shares = [
        admin.json("POST", f"/v1/feedback/spam?user=u{n}@s{n}.c.example", spam + b"Now!\r\n")[
            "site"
        ]
        for n, spam in enumerate(mail.SPAMS[: DAILY_LIMIT + 2])
    ]
    assert shares == ["taught"] * DAILY_LIMIT + ["over_limit"] * 2
