"""The first packets of a sample, as plain data."""

from contextlib import closing
from datetime import UTC, datetime
from functools import lru_cache
from tempfile import NamedTemporaryFile

from floodline.detection.document import timestamp
from floodline.rules.words import flag_names, protocol_in_words
from floodline.traffic.addresses import address_of
from floodline.traffic.record import KNOWN_PORTS, SECOND, TCP, UDP, InputSummary, Row

_FIRST_PACKETS = 50


@lru_cache(4)  # an open page asks again and again
def first_packets(pcap: bytes) -> list[dict[str, object]]:
    from floodline.traffic.captures import read_captures  # it loads the compiler

    with NamedTemporaryFile(suffix=".pcap") as file:
        file.write(pcap)
        file.flush()
        with closing(read_captures([file.name], InputSummary(), batch_size=_FIRST_PACKETS)) as batches:
            return [_packet(row) for row in next(batches).rows]


def _packet(row: Row) -> dict[str, object]:
    has_ports = row["known"] & KNOWN_PORTS and row["protocol"] in (TCP, UDP)
    return {
        "time": timestamp(datetime.fromtimestamp(row["time"] / SECOND, UTC)),
        **{end: str(address_of(row[f"{end}_high"], row[f"{end}_low"])) for end in ("source", "destination")},
        **{port: int(row[port]) if has_ports else None for port in ("source_port", "destination_port")},
        "protocol": protocol_in_words(int(row["protocol"])),
        "flags": flag_names(int(row["tcp_flags"])),
        "fragment": bool(row["fragment"]),
        "length": int(row["ip_length"]),
        "ttl": int(row["ttl"]),
    }
