import json
import os
import subprocess
import sys
import threading
import time
from contextlib import closing

import numpy as np
import pytest

import floodline
from floodline.config.settings import CollectorSettings
from floodline.sensor.inputs.goflow2 import Goflow2
from floodline.traffic.record import REPORT_STEP, SECOND
from tests.logs.reports import goflow2_line

NOW = 1_800_000_000 * SECOND


def through_a_pipe(text, **settings):
    output, entry = os.pipe()
    os.write(entry, text.encode())
    os.close(entry)
    with os.fdopen(output), closing(Goflow2(output, CollectorSettings(**settings))) as source:
        rows = []
        while not source.end_message:
            rows += [batch.rows for batch in source.read(NOW)]
            time.sleep(0.01)
        return np.concatenate(rows), source.health()


def test_a_backlog_keeps_its_spacing_whatever_the_clocks_say():
    lines = [goflow2_line(time=(1_700_000_000 + second) * SECOND) for second in range(3)]
    lines.append(goflow2_line(time=1_700_000_002 * SECOND, time_flow_start_ns=NOW, time_flow_end_ns=NOW))
    rows, _ = through_a_pipe("\n".join(lines))
    assert set(rows["time"]) == {NOW}
    assert rows["age"].astype(int) * REPORT_STEP / SECOND == pytest.approx([2, 1, 0, 0], abs=0.11)


def test_the_collectors_settings_apply():
    routers = {"192.0.2.1": 50, "192.0.2.2": 50, "192.0.2.3": 0, "203.0.113.1": 50}
    lines = [goflow2_line(sampler_address=router, sampling_rate=rate) for router, rate in routers.items()]
    rows, health = through_a_pipe(
        "\n".join([*lines, "\0not JSON"]),
        exporters=["192.0.2.0/24"],
        sampling={"192.0.2.1": 7},
        default_sampling=9,
    )
    assert rows["packets"].tolist() == [7, 50, 9]
    assert (health.counts["unlisted_records"], health.counts["unreadable_lines"]) == (1, 1)
    assert set(health.troubles) == {"unlisted", "unreadable", "ended"}


def test_watch_finds_a_flood_and_stops_with_its_input(tmp_path):
    command = [sys.executable, "-m", "floodline", "watch", "--goflow2", "--json", "--state", tmp_path]
    found = threading.Event()

    def feed(pipe):
        with pipe:
            for number in range(20_000):
                pipe.write(goflow2_line(number, time.time_ns(), sampling_rate=1000) + "\n")
                pipe.flush()
                if found.wait(0.005):
                    break

    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as sensor:
        threading.Thread(target=feed, args=[sensor.stdin]).start()
        first = sensor.stdout.readline()
        found.set()
        events = [*map(json.loads, [first, *sensor.stdout])]
    assert (sensor.returncode, events[0]["event"], events[-1]["event"]) == (0, "start", "end")
    assert (events[-1]["target"], events[-1]["vectors"][0]["name"]) == ("192.0.2.10/32", "ntp-amplification")


def test_it_is_one_collector_or_the_other(tmp_path):
    with pytest.raises(floodline.InputError, match="not from both"):
        floodline.watch(goflow2=True, listen="127.0.0.1:2055", state=tmp_path)
