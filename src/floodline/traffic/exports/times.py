"""A record's duration and age. Both are differences on the exporter's own clock, so its error cancels."""

from floodline.compiled import inlined
from floodline.traffic.exports.elements import (
    DURATION_MICROSECONDS,
    END_DELTA,
    END_FINE_NTP,
    END_SECONDS,
    END_UPTIME,
    START_DELTA,
    START_NTP,
    START_SECONDS,
    START_UPTIME,
    Role,
)
from floodline.traffic.exports.state import IPFIX, Count, Sign, State
from floodline.traffic.exports.tables import notice, show
from floodline.traffic.exports.templates import has
from floodline.traffic.record import Row

# All in milliseconds.
_ASSUMED_DURATION = 60_000  # the usual active timeout, for a record that does not say
_LONGEST_DURATION = 1 << 32
_OLDEST, _NEWEST = 3_600_000, -60_000
_LATEST_CLOCK = 1 << 46
_CLOCK_STEP = 1000  # a header's clock is cut to whole seconds, so a flow can seem to end this long after it

_NTP_EPOCH = 2_208_988_800  # seconds from 1900 to 1970
_NANOSECONDS = 1_000_000


@inlined
def wrapped(difference: int) -> int:
    """The nearest reading of a difference between two 32-bit counters."""
    return ((difference + (1 << 31)) & 0xFFFFFFFF) - (1 << 31)


@inlined
def duration_and_age(state: State, template: Row) -> tuple[int, int]:
    """Of the record in hand, in nanoseconds."""
    run: Row = state.run[0]
    values = state.values
    start, start_unit = values[Role.START.value], template.element[Role.START.value]
    end, end_unit = values[Role.END.value], template.element[Role.END.value]
    uptime, boot, youngest = run.uptime, 0, 0
    if run.version == IPFIX:  # whose header has none
        boot = values[Role.BOOT.value] or state.streams[run.stream]["boot"]
        uptime = run.clock - boot if boot else end
    has_end = end_unit != 0 and (end != 0 or end_unit in (END_UPTIME, END_DELTA))
    age = _before_export(run, uptime, end, end_unit) if has_end else 0
    if start_unit == START_UPTIME and end_unit == END_UPTIME:
        duration = wrapped(end - start)
    elif has_end and start_unit != 0 and (start != 0 or start_unit == START_DELTA):
        duration = _before_export(run, uptime, start, start_unit) - age
    elif has(template, Role.DURATION.value):
        is_fine = template.element[Role.DURATION.value] == DURATION_MICROSECONDS
        duration = (values[Role.DURATION.value] & (_LATEST_CLOCK - 1)) // (1000 if is_fine else 1)
    else:
        duration = 0 if values[Role.PACKETS.value] == 1 else _ASSUMED_DURATION
    if duration < 0:
        notice(state, Count.RECORDS_ENDING_EARLY.value, Sign.ENDS_EARLY.value)
        duration = max(-duration, _ASSUMED_DURATION)
    if not _NEWEST <= age <= _OLDEST:
        show(state, Sign.WRONG_TIMES.value)
        age = 0
    elif has_end and _is_finer_than_the_clock(run, end_unit, boot):
        since_stamp = (run.time + run.wall_offset) // _NANOSECONDS - run.clock
        if 0 <= since_stamp < 2 * _CLOCK_STEP:  # the clocks agree, and ours has the fraction
            age += since_stamp
        youngest = -_CLOCK_STEP
    return min(duration, _LONGEST_DURATION) * _NANOSECONDS, max(age, youngest) * _NANOSECONDS


@inlined
def _is_finer_than_the_clock(run: Row, element: int, boot: int) -> bool:
    if element == END_UPTIME:
        return bool(run.version == IPFIX and boot != 0)
    return element not in (END_SECONDS, END_DELTA)


@inlined
def _before_export(run: Row, uptime: int, value: int, element: int) -> int:
    if element in (START_UPTIME, END_UPTIME):
        return wrapped(uptime - value)
    if element in (START_SECONDS, END_SECONDS):
        return wrapped(run.clock // 1000 - value) * 1000
    if element in (START_DELTA, END_DELTA):
        return (value & 0xFFFFFFFF) // 1000
    if START_NTP <= element <= END_FINE_NTP:
        seconds = wrapped(run.clock // 1000 + _NTP_EPOCH - (value >> 32))
        return seconds * 1000 - ((value & 0xFFFFFFFF) * 1000 >> 32)
    return int(run.clock - (value & (_LATEST_CLOCK - 1)))
