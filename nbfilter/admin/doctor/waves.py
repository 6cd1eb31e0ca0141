"""Whether requests to retract a wave are being carried out. Raises StoreUnavailable."""

from nbfilter.admin.doctor.findings import Finding, Grade
from nbfilter.engine.services import Services

_NO_UNIT = "nothing carries out requests to retract: run systemctl enable --now nbfilter-retract"


async def check_retractions(services: Services) -> list[Finding]:
    retractions = services.store.retractions
    waiting = len(await retractions.waiting())
    if (waiting or services.settings().retract_after_reports) and not await retractions.has_unit():
        return [Finding(Grade.WARN, "waves", f"{_NO_UNIT} ({waiting:,} waiting)")]
    return []
