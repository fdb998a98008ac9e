"""Making and listing marks in a state folder."""

from contextlib import closing
from datetime import datetime
from pathlib import Path
from typing import Literal

from floodline.errors import InputError
from floodline.feedback.marks import Mark, Marks
from floodline.store.history import read_history
from floodline.store.place import operator
from floodline.traffic.addresses import Network


def list_marks(folder: Path, limit: int | None = None) -> list[Mark]:
    with closing(Marks(folder, writing=False)) as marks:
        return marks.all(limit)


def make_mark(
    folder: Path,
    id: str | None,
    verdict: bool | Literal["forget"] | None,
    *,
    missed: Network | None,
    start: datetime | None,
    end: datetime | None,
    vector: str | None,
    note: str,
) -> Mark:
    known = [made.id for made in list_marks(folder)]  # fails where no sensor has kept its state
    with closing(Marks(folder)) as marks:
        if missed is not None:
            if id is not None or start is None or end is None:
                raise InputError("a missed attack takes a target, --from and --to, and no ID")
            name = (vector or "unknown").strip().lower()
            return marks.mark_missed(missed, start, end, name, operator(), note)
        if id is None or verdict is None or (start, end, vector) != (None, None, None):
            raise InputError("give an incident's ID and true or false, or else --missed, --from and --to")
        if verdict == "forget":
            matching = [mark_id for mark_id in known if mark_id.startswith(id.strip().lower())]
            return marks.forget(matching[0] if len(matching) == 1 and id.strip() else id)
        if not isinstance(verdict, bool):
            raise InputError(f"the verdict is true, false or forget, not {verdict!r}")
        (kept,) = read_history(folder, id).incidents
        return marks.mark_incident(kept.incident.id, verdict, operator(), note)
