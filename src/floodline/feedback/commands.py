"""`floodline.mark`, `floodline.marks` and `floodline.rollback`."""

from contextlib import closing
from datetime import datetime, timedelta
from pathlib import Path
from typing import Literal

from floodline.arguments import AnyPath, as_time, state_folder
from floodline.errors import InputError
from floodline.feedback import models
from floodline.feedback.marks import Mark, Marks
from floodline.store.database import sole_use
from floodline.store.history import incidents
from floodline.store.place import operator
from floodline.traffic.addresses import Network, parse_network


def mark(
    id: str | None = None,
    verdict: bool | Literal["forget"] | None = None,
    *,
    missed: str | Network | None = None,
    start: str | datetime | timedelta | None = None,
    end: str | datetime | timedelta | None = None,
    vector: str | None = None,
    note: str = "",
    state: AnyPath | None = None,
    config: AnyPath | None = None,
) -> Mark:
    """Say whether an incident was an attack, or that the target `missed` was attacked from `start` to `end`.

    A start of the incident's ID will do, and the verdict "forget" takes a mark back. Times are in UTC unless
    they say, or are ages such as "2h". Raises `InputError` for a mark that cannot be made.
    """
    folder = state_folder(state, config)
    known = [made.id for made in marks(state=folder)]  # fails where no sensor has kept its state
    with closing(Marks(folder)) as book:
        if missed is not None:
            if id is not None or start is None or end is None:
                raise InputError("a missed attack takes a target, --from and --to, and no ID")
            name = (vector or "unknown").strip().lower()
            return book.mark_missed(
                parse_network(missed), as_time(start), as_time(end), name, operator(), note
            )
        if id is None or verdict is None or (start, end, vector) != (None, None, None):
            raise InputError("give an incident's ID and true or false, or else --missed, --from and --to")
        if verdict == "forget":
            matching = [mark_id for mark_id in known if mark_id.startswith(id.strip().lower())]
            return book.forget(matching[0] if len(matching) == 1 and id.strip() else id)
        if not isinstance(verdict, bool):
            raise InputError(f"the verdict is true, false or forget, not {verdict!r}")
        return book.mark_incident(
            incidents(id, state=folder).incidents[0].incident.id, verdict, operator(), note
        )


def marks(*, state: AnyPath | None = None, config: AnyPath | None = None) -> list[Mark]:
    """The newest first."""
    with closing(Marks(state_folder(state, config), writing=False)) as book:
        return book.all()


def rollback(*, state: AnyPath | None = None, config: AnyPath | None = None) -> Path | None:
    """Go back to the model before the last promotion. Returns it, or None for the shipped judge."""
    folder = state_folder(state, config)
    Marks(folder, writing=False).close()  # fails where no sensor has kept its state
    with sole_use(folder, "retraining"):
        return models.roll_back(folder)
