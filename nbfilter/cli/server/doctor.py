"""`doctor`: check an installation, and say what to do about each finding."""

from contextlib import closing

import click

from nbfilter.admin.doctor.checks import findings_from_outside
from nbfilter.admin.doctor.findings import Grade
from nbfilter.cli.common import SERVE_FLAGS, show, with_settings
from nbfilter.doors.smtp.envelope import Extensions
from nbfilter.doors.smtp.proxy import open_next_hop
from nbfilter.settings.configuration import Configuration
from nbfilter.settings.load import SettingSources


async def _greet(configuration: Configuration) -> Extensions:
    with closing(open_next_hop(configuration)) as next_hop:
        return await next_hop.extensions()


@click.command()
@with_settings(*SERVE_FLAGS)
def doctor(sources: SettingSources) -> None:
    """Check settings, doors, Redis, next hop, tokens and model.

    Exits with 0 if all is well, 1 for warnings and 2 for failures.
    """
    worst = Grade.OK
    for grade, topic, text in findings_from_outside(sources, _greet):
        show(f"{grade.name:4}  {topic}: {text}")
        worst = max(worst, grade)
    raise SystemExit(int(worst))
