"""`token`: make, revoke and list the tokens of domains and users."""

import click

from nbfilter.admin.tokens import list_holders, make_token, revoke_token
from nbfilter.admin.typed import clock
from nbfilter.cli.common import on_model, show, with_settings
from nbfilter.errors import BadInput
from nbfilter.settings.load import SettingSources


@click.command()
@click.option("--for", "who", metavar="WHO", help="An @domain, with its subdomains, or an address.")
@click.option("--revoke", is_flag=True, help="End their token, and its logins.")
@with_settings()
def token(sources: SettingSources, who: str | None, revoke: bool) -> None:
    """Make a token that opens the console and the API for one domain or one user.

    It replaces their old one, and is shown only once. Without --for, list who has a token.
    """
    if who is None:
        if revoke:
            raise click.UsageError("say whose token to revoke, with --for")
        holders = on_model(sources.load(), list_holders)
        for holder in holders:
            show(f"{clock(holder.time, '%Y-%m-%d %H:%M')}  {holder.who}")
        if not holders:
            show("Nobody has a token yet.", error=True)
    elif not revoke:
        new = on_model(sources.load(), lambda each: make_token(each, who), writes=True)
        show(new.sentence, error=True)
        show(new.token)
    elif on_model(sources.load(), lambda each: revoke_token(each, who), writes=True):
        show(f"The token for {who} is revoked.")
    else:
        raise BadInput(f"{who} has no token")
