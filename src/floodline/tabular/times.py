"""Times as people write them, to nanoseconds since the epoch. What could mean two times is refused."""

import re
from datetime import UTC, datetime, timedelta

import polars as pl

from floodline.errors import InputError

_SECOND = 10**9
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_LATEST = 2**63 - 1  # in the year 2262

_SECONDS = re.compile(r"(?P<whole>\d{1,20})(?:[.,](?P<fraction>\d+))?")
_BARE_DATE = re.compile(r"(?:19|20)\d\d(?:0[1-9]|1[0-2])[0-3]\d")
_FRACTION = re.compile(r"(\d\d:\d\d|T\d{6})[.,](\d+)")
_YEAR_FIRST = re.compile(r"(\d{4})[-/.](\d\d?)[-/.](\d\d?)(?:T|\s+)(\d\d?)(:.*)")
_ADVICE = "write it as 2024-05-15T14:50:40Z or as seconds since 1970"


def parse_time(text: str) -> int:
    """ISO 8601, in UTC unless it names an offset, or seconds since the epoch."""
    seconds = _SECONDS.fullmatch(text)
    if seconds and not _BARE_DATE.fullmatch(text):
        time = int(seconds["whole"]) * _SECOND + _nanoseconds(seconds["fraction"] or "")
    else:
        time = _calendar_time(text)
    if not 0 <= time <= _LATEST:
        raise InputError(f"{text!r} is not between the years 1970 and 2262; {_ADVICE}")
    return time


def _calendar_time(text: str) -> int:
    spelled = re.sub(r"\s*(UTC|GMT|Z)$", "Z", text.upper())
    if parts := _YEAR_FIRST.fullmatch(spelled):
        spelled = "{}-{:0>2}-{:0>2}T{:0>2}{}".format(*parts.groups())
    fraction = _FRACTION.search(spelled)  # datetime would keep microseconds only
    try:
        moment = datetime.fromisoformat(_FRACTION.sub(r"\1", spelled))
    except ValueError:
        raise InputError(f"{text!r} is not a time with one clear meaning; {_ADVICE}") from None
    if "T" not in spelled:
        raise InputError(f"{text!r} has no time of day; {_ADVICE}")
    elapsed = moment.replace(tzinfo=moment.tzinfo or UTC) - _EPOCH
    return elapsed // timedelta(seconds=1) * _SECOND + _nanoseconds(fraction[2] if fraction else "")


def _nanoseconds(fraction: str) -> int:
    return int(fraction[:9].ljust(9, "0"))


def time_reader(text: pl.Expr, sample: pl.DataFrame) -> pl.Expr | None:
    """Reads a column of times in the form that its first rows have. None if they have no clear one."""
    year_first = text.str.replace("T", " ").str.replace_all("/", "-").str.replace(r"\s*(Z|UTC)$", "+00:00")
    number = text.cast(pl.Float64, strict=False)
    readers = [
        *(
            pl.when(year_first.str.contains(r"^\d{4}-")).then(_spelled(year_first, f"%Y-%m-%d {clock}"))
            for clock in ("%H:%M:%S%.f", "%H:%M:%S%.f%#z", "%H:%M")
        ),
        _spelled(text, "%d/%m/%Y %I:%M:%S %p"),  # CICFlowMeter 4; older ones omit AM and PM
        *(
            pl.when((number / unit).is_between(1e8, 1e10))
            .then((number * (1e6 / unit)).round().cast(pl.Int64, strict=False))
            .cast(pl.Datetime("us", "UTC"))
            for unit in (1, 1e3, 1e6, 1e9)
        ),
    ]
    given = sample.select(text.count()).item()
    return next((time for time in readers if sample.select(time.count()).item() == given), None)


def _spelled(text: pl.Expr, form: str) -> pl.Expr:
    return text.str.to_datetime(form, time_unit="us", time_zone="UTC", strict=False)
