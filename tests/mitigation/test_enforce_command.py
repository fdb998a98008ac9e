"""`floodline enforce` and `floodline rules` as processes, and with a real sensor and firewall."""

import json
import os
import signal
import sys
from contextlib import closing

import pytest
from typer.testing import CliRunner

import floodline
from floodline.backends.nftables import Nftables, NftablesSettings
from floodline.cli import app
from floodline.scenarios import generate
from floodline.store.ledger import Ledger
from testbed.replay import from_attacker, replay, write_whole
from testbed.site import site
from tests.mitigation.rig import reflection

SETTINGS = """protect = ["192.0.2.0/24"]
state = "state"
[mitigation]
enabled = true
resolver_files = []
[[mitigation.backends]]
kind = "nftables"
[[mitigation.policies]]
"""


def rules(*words):
    return CliRunner().invoke(app, ["rules", *map(str, words)], catch_exceptions=False).stdout


@pytest.mark.usefixtures("namespaces")
def test_a_restart_with_a_real_sensor_and_firewall(tmp_path):
    (config := tmp_path / "floodline.toml").write_text(SETTINGS)
    flood = generate("ntp-amplification", seed=1, pps=5000, seconds=3, ramp=0, shape="steady")
    capture = write_whole(from_attacker(flood), tmp_path / "flood.pcap")
    with site() as bed, closing(Ledger(tmp_path / "state")) as ledger:
        host = bed.server.host

        def start(command, *options):
            return host.start(sys.executable, "-m", "floodline", command, "--config", config, *options)

        def in_firewall():
            with host.entered():
                return set(Nftables(NftablesSettings()).installed())

        sensor, enforcer = start("watch", "--interface", bed.server.name), start("enforce")
        enforcer.wait_until_it_says("Enforcing")
        sensor.wait_until_it_says("Watching")
        sending = replay(bed.attacker, capture, pps=5000)
        enforcer.wait_for(lambda: any(each.packets for each in ledger.entries()), "a rule that matches")
        sending.finish()
        sensor.stop(signal.SIGKILL)
        added = rules("--config", config, "add", "192.0.2.11", "--protocol", "udp", "--for", "3s")
        assert "enforced: 192.0.2.11 at nftables: drop UDP" in added
        [short] = [each.number for each in ledger.entries(live_only=True) if not each.incident]
        enforcer.stop(signal.SIGKILL)

        def are_alike():
            """The flood's rule can still be followed by a variant, from the sensor's last update."""
            listed = json.loads(rules("--json", "--config", config))["rules"]
            states = {each["number"]: each["state"] for each in listed}
            return states and states == dict.fromkeys(in_firewall(), "enforced")

        sensor, enforcer = start("watch", "--interface", bed.server.name), start("enforce")
        enforcer.wait_for(lambda: ledger.entry(short).state == "expired", "the short rule's end")
        enforcer.wait_for(are_alike, "the ledger's rules in the firewall")
        assert short not in in_firewall() and any(each.packets for each in ledger.entries())
        with pytest.raises(floodline.InputError, match="not within the protected prefixes"):
            rules("add", "0.0.0.0/0", "--protocol", "udp", "--config", config)

        for text, answer in ("protect = 5", "were refused"), (SETTINGS, "Reloaded"):
            config.write_text(text)
            os.kill(enforcer.pid, signal.SIGHUP)
            enforcer.wait_until_it_says(answer)
        rules("withdraw", "--all", "--config", config)
        enforcer.wait_for(lambda: not ledger.entries(live_only=True), "the withdrawals")
        assert not in_firewall()
        assert enforcer.stop() == 0, enforcer.errors()


def test_the_rules_command(rigged, tmp_path):
    rig = rigged({"approval": True})
    rig.attack(2)
    rig.add(reflection(1), why="\x1b[2J")
    rig.enforcer.stop()
    state = "--state", tmp_path
    listing = rules(*state)
    assert "not running" in listing and "drop UDP from port 123" in listing and "\x1b" not in listing
    assert "Rule 1 pending" in rules("approve", 1, *state)
    rules(*state, "pause", "--for", "2h")
    assert json.loads(rules("--json", *state))["enforcer"]["paused_until"]
    rules("resume", *state)
    with pytest.raises(floodline.InputError, match="not yet gone"):
        rules("withdraw", 1, *state)
    assert [line["what"] for line in json.loads(rules("log", "--json", "--limit", 4, *state))] == [
        "withdrawing",
        "resumed",
        "paused",
        "approved",
    ]
    assert "rule 1 approved" in rules("log", *state)
    for words, message in (
        (["approve", 1], "not waiting"),
        (["withdraw", 10**30], "there is no rule"),
        (["add", "192.0.2.10/24", "--protocol", "udp"], "could mean the host"),
        (["withdraw"], "number, or --all"),
        (["pause", "--for", "soon"], "not a time"),
        (["add", "192.0.2.1", "--port", "80"], "ports need"),
        (["add", "192.0.2.1", "--protocol", "udp", "--port", "9-1"], "not a list"),
        (["add", "192.0.2.1", "--remedy", "blackhole"], "no back end has"),
    ):
        with pytest.raises(floodline.InputError, match=message):
            rules(*words, *state)
    with pytest.raises(floodline.InputError, match="no sensor has kept"):
        rules("resume", "--state", tmp_path / "mistyped")
    assert not (tmp_path / "mistyped").exists()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (SETTINGS.partition("\n")[2], "set protect"),
        ('protect = "192.0.2.1"', "add a .*backends"),
        (SETTINGS + 'action = "ban"', "line 9: mitigation.policies.action: must be 'notify'"),
        (SETTINGS + "[[mitigation.policies]]", "two policies"),
        (SETTINGS.replace("nftables", "iptables"), "line 6: .*kind must be one of"),
        (SETTINGS.replace('kind = "nftables"', ""), "line 6: .*needs a kind"),
    ],
)
def test_settings_that_cannot_be_enforced(tmp_path, text, message):
    (tmp_path / "s.toml").write_text(text)
    with pytest.raises(floodline.InputError, match=message):
        floodline.enforce(tmp_path / "s.toml", state=tmp_path / "state")
