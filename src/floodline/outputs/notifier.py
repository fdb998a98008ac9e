"""Notifications to one Apprise URL. The URL is a secret: it is known by its place in the list."""

import logging
import time
from collections.abc import Sequence

from floodline.errors import InputError
from floodline.outputs.delivery import CAPACITY, Courier, DeliveryError
from floodline.outputs.messages import Message, digest

_GATHERING = 0.25  # seconds, so that incidents found together are told together
_BURST, _SPACING = 5, 30.0  # so many messages at once, and then one in so many seconds


class Notifier(Courier[Message]):
    at_once = CAPACITY
    most_attempts = 80  # about an hour: the flood may be filling the very link that the news leaves by
    longest_retry = 50.0

    def __init__(self, url: str, number: int) -> None:
        import apprise  # tens of megabytes

        for library in "apprise", "urllib3":  # their logs quote URLs
            logging.getLogger(library).setLevel(logging.CRITICAL + 1)
            logging.getLogger(library).propagate = False
        try:
            service = apprise.Apprise.instantiate(url)
        except Exception:  # noqa: BLE001  # each service parses in its own way, and its error can quote the URL
            service = None
        if service is None:
            raise InputError(
                f"outputs.notify: URL {number} is not one that Apprise can use (it is not shown, as it may "
                "hold a secret); try it with `apprise --dry-run -vv URL`"
            )
        super().__init__("Notifying")
        self._service = service.service_name
        self.renumber(number)
        self._apprise = apprise.Apprise(service)
        self._rested = 0.0  # when the whole burst is allowed again

    def renumber(self, number: int) -> None:
        self.number = number
        self.title = f"Notifying URL {number} ({self._service})"

    def tell(self, message: Message) -> None:
        self._offer(message, minor=message.kind == "update")

    def _pause(self) -> float:
        return max(self._rested - (_BURST - 1) * _SPACING - time.monotonic(), _GATHERING)

    def _deliver(self, items: Sequence[Message]) -> None:
        message = digest(items)
        # Declared as text, it is escaped for the services that take HTML or Markdown.
        if not self._apprise.notify(message.body, message.title, message.tone, body_format="text"):
            raise DeliveryError("the service did not answer, or refused the message")
        self._rested = max(self._rested, time.monotonic()) + _SPACING
