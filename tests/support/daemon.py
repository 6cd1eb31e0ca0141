"""The nbfilter command, run as a user runs it."""

import http.client
import json
import os
import random
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlencode

import psutil

from tests.support import warm
from tests.support.basics import free_port, name_of, until
from tests.support.clients import smtp
from tests.support.messages.mail import HAMS, SPAMS, near_copy, write_index

TOKEN = "the-operators-test-token"
COMMAND = [sys.executable, "-m", "nbfilter"]


def environment(**more):
    """Without the settings of whoever runs the tests."""
    kept = {k: v for k, v in os.environ.items() if not k.startswith("NBFILTER_")}
    return kept | {"NBFILTER_CONFIG": os.devnull} | {k: str(v) for k, v in more.items()}


def spawn(arguments, variables, stdin, stdout, stderr, launcher=()):
    """Start a command on these open files."""
    variables = environment(**variables)
    if warm.can_fork(variables) and not launcher:
        streams = [s if isinstance(s, int) else s.fileno() for s in (stdin, stdout, stderr)]
        return warm.Fork(arguments, variables, streams)
    command = [*launcher, *COMMAND, *map(str, arguments)]
    return subprocess.Popen(command, stdin=stdin, stdout=stdout, stderr=stderr, env=variables)


def _feed(pipe, data):
    with suppress(BrokenPipeError), open(pipe, "wb") as file:
        file.write(data)


def _drain(pipe):
    with open(pipe, "rb") as file:
        return file.read()


def run(*arguments, stdin=b"", status=0, **variables):
    """Run a command and check its exit status. Its output is returned as text."""
    (its_input, feed), (output, its_output), (errors, its_errors) = (os.pipe() for _ in range(3))
    process = spawn(arguments, variables, its_input, its_output, its_errors)
    for end in (its_input, its_output, its_errors):
        os.close(end)
    with ThreadPoolExecutor() as threads:
        threads.submit(_feed, feed, stdin)
        said, complained = threads.map(_drain, (output, errors))
    done = subprocess.CompletedProcess(
        arguments, process.wait(), said.decode(errors="replace"), complained.decode()
    )
    assert "Traceback" not in done.stderr, done.stderr
    assert done.returncode == status, done.stderr + done.stdout
    return done


def toml(settings):
    def value(item):
        if isinstance(item, dict):
            return "{" + ", ".join(f'"{k}" = "{v}"' for k, v in item.items()) + "}"
        return json.dumps(item, default=str)

    return "".join(f"{k} = {value(v)}\n" for k, v in settings.items() if v is not None)


class Daemon:
    def __init__(self, folder, launcher=(), variables=None, **settings):
        folder.mkdir(exist_ok=True)
        self.port, self.http_port = free_port(), free_port()
        self.config, self.log_file = folder / "nbfilter.toml", folder / "log"
        self.data_dir = Path(settings.get("data_dir", folder / "data"))
        self._launcher, self._variables = launcher, variables or {}
        self.settings = {
            "listen": f"127.0.0.1:{self.port}",
            "http": f"127.0.0.1:{self.http_port}",
            "data_dir": self.data_dir,
            "token": TOKEN,
            "log_format": "json",
            "hostname": "filter.example.org",
        }
        self.configure(**settings)
        self.log_file.touch()

    def configure(self, **settings):
        self.settings |= settings
        self.config.touch(0o600)
        self.config.write_text(toml(self.settings))

    def launch(self, stderr=None):
        with self.log_file.open("ab") as log, open(os.devnull, "r+b") as nothing:
            serve, streams = ["serve", "--config", self.config], (nothing, nothing, stderr or log)
            self.process = spawn(serve, self._variables, *streams, self._launcher)

    def start(self):
        earlier = len(self.events("started"))
        self.launch()
        until(lambda: len(self.events("started")) > earlier or self.process.poll() is not None, 60)
        assert self.process.poll() is None, self.log_file.read_text()
        return self

    def children(self, name=""):
        family = psutil.Process(self.process.pid).children()
        named = [(child, name_of(child)) for child in family]
        return [child for child, its in named if its and ("redis" in its) == (name == "redis")]

    def stop(self):
        self.process.terminate()
        return self.process.wait(100)

    def kill(self):
        """SIGKILL to the main process alone. The others must follow by themselves."""
        family = psutil.Process(self.process.pid).children() if self.process.poll() is None else []
        self.process.kill()
        self.process.wait()
        until(lambda: not any(map(_is_alive, family)))

    close = kill

    def events(self, kind):
        lines = self.log_file.read_text().split("\n")[:-1]
        return [
            json.loads(line[line.index("{") :]) for line in lines if f'"event": "{kind}"' in line
        ]

    def connect(self, greeting="EHLO client.example.net", **options):
        client = smtp.Client(self.port, **options)
        client.greeting = client.ask(greeting)
        return client

    def send(self, raw, **envelope):
        return smtp.send(self.port, raw, **envelope)

    def request(self, method, path, body=None, token=TOKEN, headers=None, **query):
        """The status, and the JSON or the text."""
        link = http.client.HTTPConnection("127.0.0.1", self.http_port, timeout=60)
        sent = ({"Authorization": f"Bearer {token}"} if token else {}) | (headers or {})
        try:
            link.request(method, f"{path}?{urlencode(query)}" if query else path, body, sent)
            response = link.getresponse()
            text = response.read().decode()
        finally:
            link.close()
        is_json = "json" in response.getheader("Content-Type", "")
        return response.status, json.loads(text) if is_json else text

    def _succeeds(self, *request, **query):
        status, answer = self.request(*request, **query)
        assert status == 200, answer
        return answer

    def report(self, label, raw=None, **query):
        return self._succeeds("POST", f"/v1/feedback/{label}", raw, **query)

    def classify(self, raw, **query):
        return self._succeeds("POST", "/v1/classify", raw, **query)

    def stats(self):
        return self._succeeds("GET", "/v1/stats")

    def metrics(self):
        lines = self._succeeds("GET", "/metrics").splitlines()
        pairs = [line.rsplit(" ", 1) for line in lines if not line.startswith("#")]
        return {name: float(value) for name, value in pairs}

    def run(self, command, *arguments, **options):
        return run(command, "--config", self.config, *arguments, **options)

    def teach_samples(self):
        for spam, ham in zip(SPAMS, HAMS, strict=True):
            self.report("spam", spam)
            self.report("ham", ham)
        return self

    def make_mature(self):
        """Train 204 lessons of each label, which is enough to reject."""
        samples, dice = {"spam": SPAMS, "ham": HAMS}, random.Random(1)
        varied = [(label, near_copy(raw, dice)) for label in samples for raw in samples[label] * 17]
        self.run("train", "--index", write_index(self.config.with_name("mail"), varied))
        return self


def _is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
