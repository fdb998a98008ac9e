from ipaddress import ip_address, ip_network
from pathlib import Path

import pytest

from floodline.errors import InputError
from floodline.respond.outputs import courier
from floodline.respond.outputs.settings import OutputSettings
from tests.outputs.news import event, lines_of, until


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


def test_arguments_and_report(make_outputs, make_script, calls, tmp_path, capfd):
    outputs = make_outputs(script=make_script('cat > "$4"; echo noise'))
    for each in event("start", evidence=("a\nIP: 10.9.9.9",)), event("update", pps=5), event("end", pps=7):
        outputs.publish(each)
    outputs.close(30)
    assert calls() == [f"192.0.2.10 incoming 186000 {action} 192.0.2.10/32" for action in ("ban", "unban")]
    report = lines_of(tmp_path / "ban")
    assert report[:2] == ["IP: 192.0.2.10", "Attack type: udp_flood"]
    assert report[-1] == "Evidence: a IP: 10.9.9.9"
    assert not lines_of(tmp_path / "unban") and not capfd.readouterr().out


def test_a_widening_target_keeps_its_bans_paired(make_outputs, make_script, calls):
    outputs = make_outputs(script=make_script())
    for name, target in ("start", "::a"), ("update", "::/120"), ("update", "::/64"), ("end", "::/48"):
        outputs.publish(event(name, f"2001:db8{target}", pps=9))
    until(lambda: len(calls()) == 6)
    assert [call.replace("2001:db8", "").replace(" incoming 9", "") for call in calls()] == [
        "::a ban ::a/128",
        ":: ban ::/120",
        ":: unban ::/120",
        ":: ban ::/64",
        ":: unban ::/64",
        "::a unban ::a/128",
    ]


def test_hosts_that_are_never_mitigated_are_not_banned(make_outputs, make_script, calls):
    outputs = make_outputs(script=make_script(), spared=[ip_network("192.0.2.8/30")])
    for target in "192.0.2.10", "192.0.2.0/24", "192.0.2.12", "2001:db8::a":
        outputs.publish(event("start", target, id=target))
    outputs.close(30)
    assert {call.split()[0] for call in calls()} == {"192.0.2.12", "2001:db8::a"}


def test_a_sender_is_banned_once_until_its_last_flood_ends(make_outputs, make_script, calls):
    outputs = make_outputs(script=make_script())
    sender = ip_address("10.0.0.7")
    outputs.publish(event("start", id="a", sender=sender))
    outputs.publish(event("start", "192.0.2.11", id="b", sender=sender))
    outputs.publish(event("update", id="a", sender=sender + 1))
    outputs.publish(event("end", id="a", sender=sender))
    outputs.publish(event("start", id="c"))
    outputs.publish(event("end", "192.0.2.11", id="b", sender=sender))
    outputs.close(30)
    assert [call.replace(" 186000", "").rpartition(" ")[0] for call in calls()] == [
        "10.0.0.7 outgoing ban",
        "192.0.2.10 incoming ban",
        "10.0.0.7 outgoing unban",
        "192.0.2.10 incoming unban",
    ]


def test_a_full_queue_loses_no_unban(make_outputs, make_script, calls, tmp_path, monkeypatch):
    monkeypatch.setattr(courier, "CAPACITY", 3)
    outputs = make_outputs(script=make_script("until [ -e go ]; do sleep 0.01; done"))
    for name in "start", "end":
        for n in range(10):
            outputs.publish(event(name, f"10.0.0.{n}", id=str(n)))
    assert "script_behind" in outputs.health().troubles
    (tmp_path / "go").touch()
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


def test_a_reload_keeps_bans_unless_the_script_changes(make_outputs, make_script, calls):
    old, new = make_script("echo old >> calls"), make_script("echo new >> calls", "new")
    outputs = make_outputs(script=old)
    outputs.publish(event("start"))
    for script in old, new:
        outputs.reload(OutputSettings(script=script, script_timeout=20))
        outputs.publish(event("update"))
    outputs.close(30)
    assert [call.split()[3] for call in calls()[::2]] == ["ban", "unban", "ban", "unban"]
    assert calls()[1::2] == ["old", "old", "new", "new"]


def test_a_script_that_cannot_run_is_refused(make_outputs, tmp_path):
    with pytest.raises(InputError, match="no such file"):
        make_outputs(script=tmp_path / "script")
    (tmp_path / "script").touch()
    with pytest.raises(InputError, match="chmod"):
        make_outputs(script=tmp_path / "script")
