"""The life of a scoped token, the limit on wrong ones, and the manual's nginx in front."""

import json
import shlex
import ssl
import subprocess

import pytest

from nbfilter.admin.tokens import make_token
from nbfilter.doors.wrong_tokens import MAX_WRONG_TOKENS
from nbfilter.errors import BadInput
from tests.support.basics import ROOT, free_port, is_listening, until
from tests.support.clients.visitor import Visitor
from tests.support.messages import mail
from tests.support.servers.mail_servers import needs

ANN = "ann@example.org"


def test_a_token_from_its_making_to_its_end(start, tmp_path):
    daemon, other = start(), start()
    commands = (ROOT / "docs/hosting.md").read_text().split("```")[1].removeprefix("sh\n")
    for_domain, for_user, listing, revoke = (
        shlex.split(each)[1:] for each in commands.splitlines()
    )
    admin, ann = (
        Visitor(other.http_port, daemon.run(*each).stdout.split()[-1])
        for each in (for_domain, for_user)
    )
    assert daemon.run(*listing).stdout.split()[2::3] == ["@example.org", ANN]
    assert admin.log_in() == ann.log_in() == 303
    assert "Secure" not in ann.cookie
    daemon.run("export", tmp_path / "export")

    def statuses(visitor):
        return [visitor.ask("GET", path)[0] for path in ("/", "/v1/messages")]

    daemon.run(*revoke)
    assert (statuses(ann), statuses(admin)) == ([303, 401], [200, 200])
    _, new = daemon.request("POST", "/v1/tokens", json.dumps({"for": "@EXAMPLE.org"}))
    assert new["replaced"]
    assert statuses(admin) == [303, 401]

    daemon.run("import", tmp_path / "export")
    assert statuses(ann) == [200, 200]
    assert daemon.request("DELETE", f"/v1/users/{ANN}")[1]["found"]
    assert statuses(ann) == [303, 401]
    assert daemon.request("DELETE", "/v1/tokens", **{"for": "@example.org"})[0] == 200
    assert daemon.request("DELETE", "/v1/tokens", **{"for": "@example.org"})[0] == 404
    assert daemon.request("GET", "/v1/tokens") == (200, {"tokens": []})
    (revoked,) = until(lambda: daemon.events("token_revoked"))
    assert (revoked["who"], revoked["by"]) == ("@example.org", "operator")
    assert new["token"] not in daemon.log_file.read_text()


async def test_only_a_hash_is_stored_and_only_for_a_domain_or_a_user(services_with, redis):
    services = services_with(aliases={"info@example.org": ANN})
    for who in "", " ", "ann", "example.org", "@com", "@co.uk", "*@*", "info@example.org":
        with pytest.raises(BadInput):
            await make_token(services, who)
    secret = (await make_token(services, ANN)).token.rpartition("_")[2]
    (stored,) = redis.client.hvals(*redis.client.keys("*:tokens"))
    assert secret.encode() not in stored
    assert bytes.fromhex(secret) not in stored


@pytest.fixture
def behind_nginx(start, tmp_path, authority):
    """Starts a daemon behind the shipped file. Gives it, and a way to visit from an address."""
    needs("nginx")
    daemon, port, tls = start(token="short"), free_port(), ssl.create_default_context()
    authority.configure_trust(tls)
    both = authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem
    for name in "fullchain.pem", "privkey.pem":
        both.write_to_path(tmp_path / name)
    server = (ROOT / "config/nginx/nbfilter.conf").read_text()
    server = server.replace("listen 443", f"listen 127.0.0.1:{port}")
    server = server.replace("/etc/ssl/filter.example.org", str(tmp_path))
    server = server.replace(":8725", f":{daemon.http_port}")
    kinds = "client_body", "proxy", "fastcgi", "uwsgi", "scgi"
    folders = "".join(f"{kind}_temp_path {kind};" for kind in kinds)
    (tmp_path / "nginx.conf").write_text(
        "daemon off; master_process off; pid nginx.pid; events {}"
        f"http {{ access_log off; {folders}\n{server} }}"
    )
    with subprocess.Popen(["nginx", "-p", tmp_path, "-c", "nginx.conf", "-e", "stderr"]) as nginx:
        try:
            until(lambda: is_listening(port) or nginx.poll() is not None)
            yield daemon, lambda token, address: Visitor(port, token, tls, address)
        finally:
            nginx.terminate()


def test_tls_in_front_and_the_limit_on_wrong_tokens(behind_nginx):
    daemon, visit = behind_nginx
    operator, stranger = visit("short", "127.0.0.2"), visit("wrong", "127.0.0.3")
    assert operator.log_in() == 303
    assert "Secure" in operator.cookie
    operator.ask("POST", "/tokens", {"change": "revoke", "for": ANN})
    assert "Secure" in operator.headers["Set-Cookie"]
    for path in "/metrics", "//metrics", "/%6detrics", "/x/../metrics", "/readyz":
        assert stranger.send("GET", path)[0] == 404

    def guess(number):
        claims = {"Authorization": "Bearer wrong", "X-Forwarded-For": f"192.0.2.{number}"}
        return stranger.send("GET", "/v1/stats", headers=claims)[0]

    assert [guess(each) for each in range(MAX_WRONG_TOKENS + 1)] == [401] * MAX_WRONG_TOKENS + [429]
    assert stranger.log_in() == 429
    assert stranger.headers["Retry-After"]
    assert visit("short", "127.0.0.3").log_in() == 429  # a lucky guess is not told so
    assert operator.log_in() == 303
    hook = visit((daemon.data_dir / "report-token").read_text().strip(), "127.0.0.3")
    large = mail.multipart(mail.message(), mail.attachment(2_000_000))
    assert hook.json("POST", f"/v1/feedback/spam?user={ANN}", large)["result"] == "learned"
    assert {each["client"] for each in daemon.events("login_failed")} == {"127.0.0.3"}

    # Behind a proxy that names nobody, all clients look like this machine.
    statuses = [daemon.request("GET", "/v1/stats", token="wrong")[0] for _ in range(11)]
    assert statuses[-2:] == [401, 429]
    assert daemon.request("GET", "/v1/stats", token="short")[0] == 200
