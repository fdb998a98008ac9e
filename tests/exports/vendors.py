"""The public recordings of many vendors' exports, as the datagrams of one exporter each."""

import re
from collections import defaultdict

from floodline.traffic.captures import read_captures
from floodline.traffic.record import UDP, InputSummary
from tests.needs import real_data


def _datagrams(path):
    if path.suffix == ".pcap":
        for batch in read_captures([path], InputSummary()):
            for row in batch.rows[batch.rows["protocol"] == UDP]:
                start = int(row["offset"])
                yield batch.data[start + int(row["payload_start"]) : start + int(row["captured"])].tobytes()
        return
    rest = path.read_bytes()
    while rest:  # a few files hold several datagrams
        number = int.from_bytes(rest[2:4])
        length = {5: 24 + 48 * number, 10: number}.get(rest[1], len(rest))
        yield rest[:length]
        rest = rest[length:]


def vendors():
    """By name, with the templates first."""
    found = defaultdict(list)
    paths = sorted(path for path in real_data("exports").rglob("*.*") if path.suffix != ".out")
    for path in sorted(paths, key=lambda path: not re.search("tpl|template", path.stem)):
        name = re.sub(r"[_-]?(options|opttpl|tpl|template|data).*", "", path.stem)
        if path.suffix == ".bin":
            name = ""
        elif "sflow" in str(path.relative_to(real_data())):
            name = path.stem
        found[f"{path.parent.name}/{name}"] += _datagrams(path)
    return found
