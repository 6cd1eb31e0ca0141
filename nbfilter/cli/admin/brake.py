"""`brakes` and `release`: the logins that sent too much."""

import json

import click

from nbfilter.admin.scope import WHOLE_SITE
from nbfilter.admin.waves import brake
from nbfilter.cli.common import json_option, on_model, show, with_settings
from nbfilter.settings.load import SettingSources


@click.command()
@click.option("--held", metavar="LOGIN", help="Print the queue ids of its mail, for postsuper.")
@click.option("--spam", "only_spam", is_flag=True, help="With --held: only those of spam.")
@json_option
@with_settings()
def brakes(sources: SettingSources, held: str | None, only_spam: bool, as_json: bool) -> None:
    """List the logins whose mail is stopped because they sent too much."""
    settings = sources.load()
    if held is not None:
        ids = on_model(settings, lambda each: brake.held_mail(each, WHOLE_SITE, held, only_spam))
        for line in [json.dumps({"queue_ids": ids})] if as_json else ids:
            show(line)
        return
    if only_spam:
        raise click.UsageError("--spam needs --held LOGIN")
    braked = on_model(settings, lambda services: brake.braked_logins(services, WHOLE_SITE))
    if as_json:
        show(json.dumps({"braked": [each.as_json() for each in braked]}))
        return
    for each in braked:
        show(each.sentence)
        for line in each.advice:
            show(f"  {line}")
    if braked:
        show("nbfilter search outgoing LOGIN lists its mail, and nbfilter release LOGIN frees it.")
    else:
        show("The setting brake is off." if settings.brake == "off" else "No login is braked.")


@click.command()
@click.argument("login")
@with_settings()
def release(sources: SettingSources, login: str) -> None:
    """Let a braked login send mail again."""
    done = on_model(
        sources.load(), lambda services: brake.release(services, WHOLE_SITE, login), writes=True
    )
    for note in done.notes:
        show(note)
