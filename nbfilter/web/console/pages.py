"""Render the console's pages, and cut long lists into pages. All that is put in is escaped."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache
from typing import TYPE_CHECKING, Any, NamedTuple
from urllib.parse import quote, unquote, urlencode

from aiohttp import web

from nbfilter.admin.explanation.meanings import meaning_of
from nbfilter.admin.explanation.sentences import name_of
from nbfilter.admin.questions import Question
from nbfilter.admin.typed import clock
from nbfilter.admin.users import STANDINGS
from nbfilter.admin.waves.brake import BrakedLogin
from nbfilter.doors.http import CONFIGURATION
from nbfilter.rules.rule import Thresholds
from nbfilter.web.access import SCOPE

if TYPE_CHECKING:
    import jinja2

FORM_KEY = web.RequestKey("form_key", str)
"""Set on a request that is logged in: what its forms must send back."""
BRAKED: web.RequestKey[list[BrakedLogin]] = web.RequestKey("braked")
THRESHOLD_FIELDS = ("spam_at", "reject_at", "mode")
_HTML = {"Content-Type": "text/html; charset=utf-8"}
_NOTICES = "nbfilter_notices"
"""A cookie that takes what a form has to say to the page that follows it."""
_NOTICE_SECONDS = 60
_MAX_NOTICE_BYTES = 3500


class Typo(NamedTuple):
    """A form that could not be carried out. The page that it came from is shown with it again."""

    form: Mapping[str, str]
    problem: str
    page: str


TYPO = web.RequestKey("typo", Typo)


def user_page(user: str) -> str:
    return f"/users/{quote(user, safe='@', errors='replace')}"


def _set_values(thresholds: Thresholds) -> list[str]:
    return [name for name in THRESHOLD_FIELDS if getattr(thresholds, name)]


@cache
def _templates() -> "jinja2.Environment":
    import jinja2  # noqa: PLC0415 (some MB that a worker needs only if the console is used)

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    environment.filters |= {
        "clock": clock,
        "number": "{:,}".format,
        "signed": "{:+.2f}".format,
        "user_page": user_page,
        "meaning": meaning_of,
        "part_name": name_of,
        "set_values": _set_values,
        "standing": STANDINGS.__getitem__,
    }
    return environment


def page(request: web.Request, name: str, status: int = 200, **values: Any) -> web.Response:
    notices = unquote(request.cookies.get(_NOTICES, "")).splitlines()
    typo = request.get(TYPO)
    text = (
        _templates()
        .get_template(f"{name}.html")
        .render(
            page=name,
            here=typo.page if typo else request.raw_path,
            typo=typo,
            form_key=request.get(FORM_KEY),
            scope=request.get(SCOPE),
            braked=request.get(BRAKED, []),
            in_shadow=request.app[CONFIGURATION].settings.shadow,
            notices=notices,
            **values,
        )
    )
    status = 400 if typo and status == 200 else status
    response = web.Response(body=text.encode(errors="replace"), status=status, headers=_HTML)
    if notices:
        response.del_cookie(_NOTICES)
    return response


def ask(
    request: web.Request, question: Question, form: Mapping[str, str], back: str
) -> web.Response:
    """A yes sends the form again, with the field `confirmed`."""
    action = request.rel_url.raw_path
    return page(request, "confirm", question=question, action=action, fields=form, back=back)


def redirect(location: str, *notices: str) -> web.Response:
    response = web.Response(status=303, headers={"Location": location})
    if notices:
        text = quote("\n".join(notices), safe="", errors="replace")[:_MAX_NOTICE_BYTES]
        response.set_cookie(
            _NOTICES, text, max_age=_NOTICE_SECONDS, httponly=True, samesite="Strict"
        )
    return response


@dataclass(frozen=True, slots=True)
class Paging:
    skip: int
    size: int
    total: int
    kept: Mapping[str, str] = field(default_factory=dict)
    """Parameters for every link."""
    kept_past_the_start: Mapping[str, str] = field(default_factory=dict)
    path: str = ""
    """For a page that is also shown in answer to a form, under the form's address."""

    def _link(self, skip: int) -> str:
        given = {**self.kept, **self.kept_past_the_start, "skip": skip} if skip else self.kept
        return f"{self.path}?" + urlencode({name: value for name, value in given.items() if value})

    @property
    def is_past_the_end(self) -> bool:
        return self.skip >= self.total > 0

    @property
    def last(self) -> int:
        """The number of the page's last item, counted from 1."""
        return min(self.skip + self.size, self.total)

    @property
    def previous(self) -> str | None:
        if self.is_past_the_end:
            return self._link((self.total - 1) // self.size * self.size)
        return self._link(max(self.skip - self.size, 0)) if self.skip else None

    @property
    def next(self) -> str | None:
        return self._link(self.last) if self.last < self.total else None
