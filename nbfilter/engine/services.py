"""What the engine's functions work with: the store, the settings and the metrics."""

from collections.abc import Callable
from copy import copy
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING

from nbfilter import log
from nbfilter.engine.users import canonical
from nbfilter.errors import StoreUnavailable
from nbfilter.helpers.reader import Reader
from nbfilter.metrics import Metrics
from nbfilter.settings.schema import Settings
from nbfilter.store.store import Store

if TYPE_CHECKING:
    from nbfilter.verifying.verifier import Verifier


class Services:
    """One for each worker or command."""

    def __init__(self, store: Store, settings: Callable[[], Settings], metrics: Metrics) -> None:
        self.store, self.settings, self.metrics = store, settings, metrics
        self.recent = store.recent(metrics)
        self.reader = Reader()
        self.outage = log.Outage("redis")

    @cached_property
    def verifier(self) -> "Verifier":
        """Its libraries are loaded only where `verify_senders` is set."""
        from nbfilter.verifying.verifier import Verifier  # noqa: PLC0415

        return Verifier(self.reader)

    def model_of(self, user: str) -> str:
        """The name of the model of the user whose address or alias this is."""
        return self.store.model_of(canonical(user, self.settings()))

    def without_aliases_file(self) -> "Services":
        """To these, an address that the file has made an alias is still a user."""
        other, settings = copy(self), replace(self.settings(), aliases_file=None)
        other.settings = lambda: settings
        return other

    def redis_failed(self, error: StoreUnavailable) -> None:
        self.metrics.count("errors", "redis")
        self.outage.failed(error)
