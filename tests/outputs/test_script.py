import json
import shutil
from contextlib import closing
from ipaddress import ip_address, ip_network
from itertools import groupby
from pathlib import Path

import pytest

from floodline.config.settings import OutputSettings
from floodline.errors import InputError
from floodline.outputs import delivery
from floodline.sensor.reporter import Reporter
from floodline.store.store import Store
from tests.detection.test_live import watched
from tests.outputs.events import event, lines_of, until
from tests.plain_traffic import Net, join
from tests.views.examples import flooded


@pytest.fixture
def make_script(tmp_path):
    def make(then="", name="my script; true"):
        path = tmp_path / name
        path.write_text(f'#!/bin/sh\ncd "{tmp_path}"\necho "$* $FLOODLINE_PREFIX" >> calls\n{then}\n')
        path.chmod(0o755)
        return path

    return make


@pytest.fixture
def calls(tmp_path):
    return lambda: lines_of(tmp_path / "calls")


def drained(outputs, calls, count):
    """Stopping makes no ban that is still waiting, so it comes after so many calls."""
    until(lambda: len(calls()) >= count)
    outputs.close(30)


def journal(state):
    return sorted(ban["address"] for ban in json.loads((state / "script-bans.json").read_text())["bans"])


def test_arguments_and_report(make_outputs, make_script, calls, tmp_path, capfd):
    outputs = make_outputs(script=make_script('cat > "$4"; echo noise'))
    for each in event("start", evidence=("a\nIP: 10.9.9.9",)), event("update", pps=5), event("end", pps=7):
        outputs.publish(each)
    drained(outputs, calls, 1)
    assert calls() == [f"192.0.2.10 incoming 186000 {action} 192.0.2.10/32" for action in ("ban", "unban")]
    report = lines_of(tmp_path / "ban")
    assert report[:2] == ["IP: 192.0.2.10", "Attack type: udp_flood"]
    assert {"Severity: critical", "Peak: 186 kpps, 338 Mbit/s"} <= set(report)
    assert report[-1] == "Evidence: a IP: 10.9.9.9"
    assert not lines_of(tmp_path / "unban") and not capfd.readouterr().out


@pytest.mark.parametrize(
    ("settings", "banned"),
    [
        ({}, ["192.0.2.3"]),
        ({"script_severity": "major"}, ["192.0.2.2", "192.0.2.3"]),
        ({"script_severity": "minor"}, ["192.0.2.1", "192.0.2.2", "192.0.2.3"]),
        ({"script_outgoing": True}, ["10.0.0.7", "192.0.2.3"]),
    ],
)
def test_only_incoming_critical_floods_are_banned_unless_asked(
    make_outputs, make_script, calls, settings, banned
):
    outputs = make_outputs(script=make_script(), **settings)
    outputs.publish(event("start", "198.51.100.1", id="out", sender=ip_address("10.0.0.7")))
    outputs.publish(event("start", "198.51.100.1", id="upload", sender=ip_address("10.0.0.8"), pps=5000))
    for n, pps in enumerate([46, 19_999, 20_000], 1):
        outputs.publish(event("start", f"192.0.2.{n}", id=str(n), pps=pps))
    drained(outputs, calls, len(banned))
    assert [call.split()[0] for call in calls() if " ban " in call] == banned


def test_each_host_of_a_prefix_is_banned_when_it_reaches_the_floor(
    make_outputs, make_script, calls, tmp_path
):
    outputs = make_outputs(script=make_script('cat > "$1 $4"'))
    outputs.publish(event("start", "192.0.2.0/24"))
    outputs.publish(event("update", "192.0.2.0/24", victims=flooded(30_000, 5000, 2000)))
    outputs.publish(event("update", "192.0.0.0/16", victims=flooded(90_000, 25_000, 2000)))
    outputs.publish(event("end", "192.0.0.0/16"))
    until(lambda: len(calls()) == 4)
    assert calls() == [
        f"{host} incoming {pps} {action} {host}/32"
        for action in ("ban", "unban")
        for host, pps in (("192.0.2.1", 30_000), ("192.0.2.2", 25_000))
    ]
    report = set(lines_of(tmp_path / "192.0.2.2 ban"))
    assert {"Peak attack power: 25000 packets per second", "Target: 192.0.0.0/16"} <= report


def test_a_flood_that_grows_into_the_floor_is_banned_then(make_outputs, make_script, calls):
    outputs = make_outputs(script=make_script())
    for name, pps in ("start", 500), ("update", 5000), ("update", 50_000), ("update", 60_000):
        outputs.publish(event(name, "2001:db8::a", pps=pps))
    drained(outputs, calls, 1)
    assert calls() == [f"2001:db8::a incoming 50000 {action} 2001:db8::a/128" for action in ("ban", "unban")]


def test_hosts_that_are_never_mitigated_are_not_banned(make_outputs, make_script, calls):
    outputs = make_outputs(script=make_script(), spared=[ip_network("192.0.2.1"), ip_network("192.0.2.8/30")])
    outputs.publish(event("start", "192.0.2.0/24", victims=flooded(50_000, 40_000)))
    for target in "192.0.2.10", "192.0.2.12", "2001:db8::a":
        outputs.publish(event("start", target, id=target))
    drained(outputs, calls, 3)
    assert {call.split()[0] for call in calls()} == {"192.0.2.2", "192.0.2.12", "2001:db8::a"}


def test_a_sender_is_banned_once_until_its_last_flood_ends(make_outputs, make_script, calls):
    outputs = make_outputs(script=make_script(), script_outgoing=True)
    sender = ip_address("10.0.0.7")
    outputs.publish(event("start", id="a", sender=sender))
    outputs.publish(event("start", "192.0.2.11", id="b", sender=sender))
    outputs.publish(event("update", id="a", sender=sender + 1))
    outputs.publish(event("end", id="a", sender=sender))
    outputs.publish(event("start", id="c"))
    outputs.publish(event("end", "192.0.2.11", id="b", sender=sender))
    drained(outputs, calls, 3)
    assert [call.replace(" 186000", "").rpartition(" ")[0] for call in calls()] == [
        "10.0.0.7 outgoing ban",
        "192.0.2.10 incoming ban",
        "10.0.0.7 outgoing unban",
        "192.0.2.10 incoming unban",
    ]


def test_a_full_queue_loses_no_unban(make_outputs, make_script, calls, tmp_path, monkeypatch):
    monkeypatch.setattr(delivery, "QUEUE_CAPACITY", 3)
    outputs = make_outputs(script=make_script("until [ -e go ]; do sleep 0.01; done"))
    for name in "start", "end":
        for n in range(10):
            outputs.publish(event(name, f"10.0.0.{n}", id=str(n)))
    assert "script_behind" in outputs.health().troubles
    (tmp_path / "go").touch()
    until(lambda: any("unban" in call for call in calls()))
    outputs.close(30)
    bans = [call for call in calls() if " ban " in call]
    assert len(bans) in (3, 4)
    assert calls() == bans + [call.replace("ban", "unban") for call in bans]


def test_a_hung_script_that_reads_nothing_is_killed_with_its_children(make_outputs, make_script, tmp_path):
    script = make_script('[ "$4" = unban ] && exit; sleep 60 & echo $! > child; wait')
    outputs = make_outputs(script=script, script_timeout=1)
    outputs.publish(event("start", evidence=("x" * 200_000,)))
    assert "killed after 1 s" in until(lambda: outputs.health().troubles)["script_failing"]
    child = Path("/proc", lines_of(tmp_path / "child")[0], "cmdline")
    until(lambda: not lines_of(child))
    outputs.publish(event("end"))
    until(lambda: not outputs.health().troubles)


def test_a_failed_script_is_reported_and_not_run_again(make_outputs, make_script, calls):
    outputs = make_outputs(script=make_script("exit 3"))
    outputs.publish(event("start", evidence=("x" * 200_000,)))
    assert (
        "ban of 192.0.2.10 ended with status 3" in until(lambda: outputs.health().troubles)["script_failing"]
    )
    outputs.close(30)
    assert [call.split()[3] for call in calls()] == ["ban", "unban"]


def test_a_ban_left_by_a_crash_is_lifted_at_the_next_start(make_outputs, make_script, calls, tmp_path):
    script = make_script()
    make_outputs(tmp_path, script=script).publish(event("start"))
    until(calls)
    for _ in range(2):
        restarted = make_outputs(tmp_path, script=script)
        restarted.publish(event("end"))
        restarted.close(30)
    assert calls() == [f"192.0.2.10 incoming 186000 {action} 192.0.2.10/32" for action in ("ban", "unban")]


def test_stopping_waits_for_as_long_as_the_script_lifts_bans(make_outputs, make_script, calls, tmp_path):
    script = make_script('[ "$4" = ban ] || sleep 0.02')
    outputs = make_outputs(tmp_path, script=script, script_stop_timeout=5)  # less than all of them take
    for n in range(268):
        outputs.publish(event("start", f"10.0.{n // 200}.{n % 200}", id=str(n)))
    for count in range(1, 269):
        until(lambda count=count: len(calls()) >= count)
    outputs.close()
    assert sorted(calls()[268:]) == sorted(call.replace("ban", "unban") for call in calls()[:268])
    assert journal(tmp_path) == []


def test_a_host_keeps_its_ban_when_its_incident_joins_one_on_the_prefix(
    make_outputs, make_script, calls, tmp_path
):
    net, reported = Net(), []
    rows = join(
        *(net.syn_flood(30_000 if host < 4 else 2000, 1 + host * 1.5, 16, host) for host in range(1, 9))
    )
    outputs = make_outputs(script=make_script())
    with closing(Store(tmp_path)) as store, closing(Reporter(store, outputs, reported.append)) as reporter:
        for _, together in groupby(watched(rows, 16), key=lambda each: each[0]):
            reporter.report(events := [each for _, each in together])
            until(lambda events=events: all(each in reported for each in events))
        assert any(each.name == "end" and each.incident.severity == "critical" for each in reported)
        reporter.report([event("start", "10.0.0.1", id="last")])
        until(lambda: any(call.startswith("10.0.0.1 ") for call in calls()))
        assert [call.split()[3] for call in calls()] == ["ban"] * 4


def test_stopping_makes_no_waiting_ban_and_leaves_the_rest_to_the_next_start(
    make_outputs, make_script, calls, tmp_path, caplog
):
    script = make_script('[ "$1" = 192.0.2.2 ] && [ ! -e go ] && sleep 60; true')
    outputs = make_outputs(tmp_path, script=script, script_stop_timeout=0.1)
    outputs.publish(event("start", "192.0.2.0/24", victims=flooded(*[30_000] * 5)))
    until(lambda: len(calls()) == 2)
    outputs.close()
    assert journal(tmp_path) == ["192.0.2.1", "192.0.2.2"]
    assert "has not lifted 2 bans" in caplog.text
    (tmp_path / "go").touch()
    make_outputs(tmp_path, script=script).close()
    assert sorted(calls()[2:]) == [call.replace("ban", "unban") for call in calls()[:2]]
    assert journal(tmp_path) == []


def test_a_ban_that_still_waits_at_the_stop_is_not_made(make_outputs, make_script, calls, tmp_path):
    outputs = make_outputs(script=make_script("until [ -e go ]; do sleep 0.01; done"))
    outputs.publish(event("start", "192.0.2.0/24", victims=flooded(30_000, 30_000)))
    until(calls)
    outputs._hook.finish()
    (tmp_path / "go").touch()
    outputs.close()
    assert [call.split()[::3] for call in calls()] == [["192.0.2.1", "ban"], ["192.0.2.1", "unban"]]


@pytest.mark.parametrize(("ending", "left"), [("exit 1", []), ("kill -9 $$", ["192.0.2.10"])])
def test_an_unban_that_did_not_succeed_is_repeated_at_the_next_start(
    make_outputs, make_script, calls, tmp_path, ending, left
):
    script = make_script(f'[ "$4" = ban ] || {ending}')
    outputs = make_outputs(tmp_path, script=script)
    outputs.publish(event("start"))
    drained(outputs, calls, 1)
    make_outputs(tmp_path, script=script).close()
    assert [call.split()[3] for call in calls()] == ["ban", "unban", "unban"]
    assert journal(tmp_path) == left


def test_a_prefix_ban_in_a_journal_of_format_1_is_lifted_once_there_is_a_script(
    make_outputs, make_script, calls, tmp_path
):
    (tmp_path / "script-bans.json").write_text(
        '{"format": 1, "bans": [{"address": "192.0.2.0", "direction": "incoming", "pps": 46, '
        '"prefix": "192.0.2.0/24", "incident": "a1"}]}'
    )
    outputs = make_outputs(tmp_path)
    assert "1 ban that no script is set to lift" in outputs.health().troubles["script_left_over"]
    outputs.reload(OutputSettings(script=make_script()))
    outputs.close()
    assert calls() == ["192.0.2.0 incoming 46 unban 192.0.2.0/24"]
    assert not outputs.health().troubles


def test_a_reload_lifts_the_bans_that_the_new_settings_would_not_make(make_outputs, make_script, calls):
    script = make_script()
    outputs = make_outputs(script=script, script_severity="major")
    outputs.publish(event("start", "192.0.2.0/24", victims=flooded(50_000, 40_000, 2000)))
    outputs.reload(OutputSettings(script=script), [ip_network("192.0.2.2")])
    outputs.publish(event("start", "192.0.2.99", id="last"))
    until(lambda: len(calls()) == 6)
    assert [call.split()[0] for call in calls() if "unban" in call] == ["192.0.2.2", "192.0.2.3"]


def test_a_reload_keeps_bans_unless_the_script_changes(make_outputs, make_script, calls):
    old, new = make_script("echo old >> calls"), make_script("echo new >> calls", "new")
    outputs = make_outputs(script=old)
    outputs.publish(event("start"))
    for script in old, new:
        outputs.reload(OutputSettings(script=script, script_timeout=20))
        outputs.publish(event("update"))
    drained(outputs, calls, 5)
    assert [call.split()[3] for call in calls()[::2]] == ["ban", "unban", "ban", "unban"]
    assert calls()[1::2] == ["old", "old", "new", "new"]


def test_a_script_that_cannot_run_is_refused(make_outputs, tmp_path):
    with pytest.raises(InputError, match="no such file"):
        make_outputs(script=tmp_path / "script")
    (tmp_path / "script").touch()
    with pytest.raises(InputError, match="chmod"):
        make_outputs(script=tmp_path / "script")


@pytest.mark.parametrize(
    ("text", "fault"),
    [
        ("echo $1\n", "must name an interpreter"),
        ("", "must name an interpreter"),
        ("\n#!/bin/sh\n", "must name an interpreter"),
        ("\N{BYTE ORDER MARK}#!/bin/sh\n", "must name an interpreter"),
        ("#!/bin/sh\r\n", "dos2unix"),
        ("#!/bin/nosuch -e\n", "'/bin/nosuch', and there is no such program"),
        ("#!/usr/bin/env nosuch\n", "'nosuch', and there is no such program"),
    ],
)
def test_a_script_that_would_fail_at_the_ban_is_refused_at_the_start(make_outputs, make_script, text, fault):
    script = make_script()
    script.write_bytes(text.encode())
    with pytest.raises(InputError, match=fault):
        make_outputs(script=script)


@pytest.mark.parametrize(
    "first_line", ["#! /bin/sh -e", "#!/usr/bin/env sh", "#!/usr/bin/env -S sh -e", None]
)
def test_what_linux_runs_is_accepted(make_outputs, make_script, first_line):
    script = make_script()
    script.write_bytes(f"{first_line}\n".encode() if first_line else Path(shutil.which("true")).read_bytes())
    outputs = make_outputs(script=script)
    outputs.publish(event("start"))
    until(lambda: outputs.health().counts["script_delivered"])
