"""The button that releases a braked login. It stands in a banner on every page."""

from aiohttp import web

from nbfilter.admin.waves.brake import release
from nbfilter.doors.http import SERVICES, client_of
from nbfilter.web.access import SCOPE
from nbfilter.web.console.forms import Form
from nbfilter.web.console.login import logged_in, page_in_view
from nbfilter.web.console.pages import redirect

routes = web.RouteTableDef()


@routes.post("/release")
@logged_in
async def release_login(request: web.Request, form: Form) -> web.Response:
    login, client = form.get("login", ""), client_of(request)
    done = await release(request.app[SERVICES], request[SCOPE], login, client)
    return redirect(page_in_view(request), *done.notes)
