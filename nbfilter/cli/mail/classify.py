"""`classify` and `tokens`."""

import json
from contextlib import closing

import click

from nbfilter.classifier.scoring.verdict import Verdict
from nbfilter.cli.common import NamedPath, json_option, on_model, show, with_settings
from nbfilter.cli.mail.sources import check_named_files, show_skipped
from nbfilter.errors import BadInput, NotMail
from nbfilter.helpers.reader import read_capped
from nbfilter.mail.reading import Mail, check_is_mail
from nbfilter.mail.sender.authentication import CURES
from nbfilter.settings.load import SettingSources
from nbfilter.sources.files.finding import Finder
from nbfilter.sources.item import Item


def _find(finder: Finder, paths: list[str]) -> list[Item]:
    items = [item for path in paths for item in finder.find(path)]
    show_skipped(finder)
    if not items:
        raise BadInput(f"no mail was found in {', '.join(paths)}")
    return items


def _load(item: Item) -> bytes:
    try:
        raw = item.load()
        check_is_mail(raw)
    except NotMail as error:
        raise NotMail(f"{item.name}: {error}") from error
    return raw


def _note_ignored_results(name: str, mail: Mail) -> None:
    if cause := mail.sender.ignored:
        ignored = "SPF, DKIM or DMARC results did not count"
        show(
            f"nbfilter: {name}: {ignored}. Unless a sender forged them, {CURES[cause]}", error=True
        )


def _show_verdict(name: str, verdict: Verdict) -> None:
    line = f"{name}: {verdict.verdict} p={verdict.probability:.4f} score={verdict.score:.2f}"
    show(f"{line} reason={verdict.reason}" if verdict.is_overruled else line)


@click.command()
@click.argument("files", nargs=-1, required=True, type=NamedPath(), metavar="FILE...")
@json_option
@click.option("--explain", is_flag=True, help="List the strongest evidence, with its counts.")
@click.option("--why", is_flag=True, help="Say why in words, as the console does.")
@click.option("--user", metavar="ADDRESS", help="Give this user's verdict, not the site's.")
@with_settings("scorer")
def classify(
    sources: SettingSources,
    files: list[str],
    as_json: bool,
    explain: bool,
    why: bool,
    user: str | None,
) -> None:
    """Give the verdict on messages, mailboxes or folders. Nothing is learned."""
    # `tokens` does without these.
    from nbfilter.admin.explanation.preview import preview, read_as_new  # noqa: PLC0415
    from nbfilter.cli.admin.history import show_evidence, show_explanation  # noqa: PLC0415
    from nbfilter.engine.services import Services  # noqa: PLC0415

    settings = sources.load()
    with closing(Finder(settings.max_message_bytes)) as finder:
        items = _find(finder, files)

        async def work(services: Services) -> bool:
            failed = False
            for item in items:
                try:
                    raw = _load(item)
                except NotMail as error:
                    show(f"nbfilter: {error}", error=True)
                    failed = True
                    continue
                mail = await read_as_new(services, raw)
                _note_ignored_results(item.name, mail)
                result, explanation = await preview(services, mail, raw, user, with_causes=why)
                if as_json:
                    show(json.dumps({"file": item.name, **result.as_json()}))
                    continue
                _show_verdict(item.name, result.verdict)
                if explain:
                    show_evidence(result.shown_evidence())
                if why:
                    show_explanation(explanation)
            return failed

        failed = on_model(settings, work)
        check_named_files(finder)
        if failed or any(name in files for name, _ in finder.skipped):
            raise SystemExit(1)


@click.command()
@click.argument("file", type=NamedPath())
@with_settings()
def tokens(sources: SettingSources, file: str) -> None:
    """Print a message's features, one on each line.

    A feature is something that the model counts, such as a word. This needs no Redis."""
    settings = sources.load()
    with closing(Finder(settings.max_message_bytes)) as finder:
        items = _find(finder, [file])
        check_named_files(finder)
        if len(items) != 1:
            raise BadInput(f"{file} holds {len(items)} messages, and tokens takes one")
        mail = read_capped(_load(items[0]), settings)
        _note_ignored_results(items[0].name, mail)
        for feature in mail.shown_features():
            show(feature)
