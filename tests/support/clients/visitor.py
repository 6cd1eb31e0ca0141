"""Somebody with a token, who uses both the API and the console without a browser."""

import http.client
import json
import re
from contextlib import closing
from urllib.parse import urlencode


class Visitor:
    def __init__(self, port, token, tls=None, address="127.0.0.1"):
        self.port, self.token, self._tls, self._address = port, token, tls, address
        self.cookie = self.form_key = ""

    def send(self, method, path, body=None, headers=None):
        """The status and the text. The answer's headers are kept as `headers`."""
        options = {"timeout": 60, "source_address": (self._address, 0)}
        if self._tls:
            link = http.client.HTTPSConnection("127.0.0.1", self.port, context=self._tls, **options)
        else:
            link = http.client.HTTPConnection("127.0.0.1", self.port, **options)
        with closing(link):
            link.request(method, path, body, headers or {})
            response = link.getresponse()
            self.headers = response.headers
            return response.status, response.read().decode()

    def log_in(self):
        status, _ = self.send("POST", "/login", urlencode({"token": self.token}))
        if status == 303:
            self.cookie = self.headers["Set-Cookie"]
            self.form_key = re.search(r'"form_key" value="(\w+)"', self.ask("GET", "/")[1])[1]
        return status

    def ask(self, method, path, body=None):
        """A dict is a form, which only the console is sent."""
        if path.startswith("/v1"):
            body = None if isinstance(body, dict) else body
            return self.send(method, path, body, {"Authorization": f"Bearer {self.token}"})
        if not self.cookie:
            assert self.log_in() == 303
        form = urlencode({"form_key": self.form_key, **(body or {})}) if method == "POST" else None
        return self.send(method, path, form, {"Cookie": self.cookie.partition(";")[0]})

    def json(self, *request):
        status, text = self.ask(*request)
        assert status == 200, text
        return json.loads(text)
