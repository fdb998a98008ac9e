import logging

import pytest

from floodline.config.settings import OutputSettings
from floodline.detection.results import Severity
from floodline.errors import InputError
from floodline.outputs import notifier
from tests.outputs.events import event, until
from tests.views.examples import flooded


@pytest.fixture(autouse=True)
def quick(monkeypatch):
    monkeypatch.setattr(notifier, "_BATCHING_SECONDS", 0)


def test_start_new_vector_and_end_are_notified_without_text_from_traffic(make_outputs, make_webhook):
    webhook = make_webhook()
    outputs = make_outputs(notify=webhook.url)
    outputs.publish(event("start", evidence=("The name asked for is evil.example",)))
    until(lambda: webhook.messages)
    for vectors in None, ["udp-flood"], None, ["udp-flood"]:
        outputs.publish(event("update", vectors=vectors))
    until(lambda: len(webhook.messages) == 2)
    outputs.publish(event("end"))
    outputs.close(30)
    assert [(message["title"], message["type"]) for message in webhook.messages] == [
        ("Critical flood on 192.0.2.10 started: snmp-amplification", "failure"),
        ("Critical flood on 192.0.2.10 changed: udp-flood", "warning"),
        ("Critical flood on 192.0.2.10 ended: snmp-amplification", "success"),
    ]
    assert "drop UDP from port 161" in webhook.messages[0]["message"]
    assert "evil" not in str(webhook.messages)


def test_notifications_start_at_major_and_report_a_rise_to_critical(make_outputs, make_webhook):
    webhook = make_webhook()
    outputs = make_outputs(notify=webhook.url)
    outputs.publish(event("start", "192.0.2.9", id="trickle", pps=46))
    outputs.publish(event("start", pps=500))
    for reported, pps in enumerate([2000, 30_000], 1):
        outputs.publish(event("update", pps=pps))
        outputs.publish(event("update", pps=pps + 1))
        until(lambda reported=reported: len(webhook.messages) == reported)
    outputs.publish(event("end", "192.0.2.9", id="trickle", pps=46))
    outputs.publish(event("end", pps=30_000))
    outputs.close(30)
    assert [(message["title"].partition(":")[0], message["type"]) for message in webhook.messages] == [
        ("Major flood on 192.0.2.10 started", "failure"),
        ("Flood on 192.0.2.10 grew to critical", "failure"),
        ("Critical flood on 192.0.2.10 ended", "success"),
    ]


def test_an_announced_flood_gets_its_end_after_the_floor_was_raised(make_outputs, make_webhook):
    webhook = make_webhook()
    outputs = make_outputs(notify=webhook.url, notify_severity="minor")
    outputs.publish(event("start", pps=46))
    until(lambda: webhook.messages)
    outputs.reload(OutputSettings(notify=webhook.url, notify_severity="critical"))
    outputs.publish(event("end", pps=46))
    outputs.close(30)
    assert webhook.messages[1]["title"].startswith("Minor flood on 192.0.2.10 ended")


def test_a_flood_of_under_a_second_is_told_as_a_count(make_outputs, make_webhook):
    webhook = make_webhook()
    outputs = make_outputs(notify=webhook.url)
    outputs.publish(event("start", "192.0.2.0/24", seconds=0.023, pps=4373, victims=flooded(3000)))
    lines = until(lambda: webhook.messages)[0]["message"].splitlines()
    assert lines[2:4] == [
        "Counted: 4,373 packets in 23 ms, 993 kB",
        "Hosts: 192.0.2.1 (major, 3,000 packets)",
    ]


def test_past_the_rate_limit_a_crowd_is_one_digest(make_outputs, make_webhook, monkeypatch):
    monkeypatch.setattr(notifier, "_BURST", 1)
    webhook = make_webhook()
    outputs = make_outputs(notify=webhook.url)
    outputs.alert("eth0 is down")
    until(lambda: webhook.messages)
    for n in range(100):
        outputs.publish(event("start", f"10.0.0.{n}", id=str(n), pps=1000 + n))
    outputs.publish(event("start", "10.0.1.0", pps=900, peak_bps=2 * 10**9, severity=Severity.CRITICAL))
    outputs.alert("The disk is full")
    outputs.close(30)
    _, digest = webhook.messages
    assert digest["title"] == "Floods: 101 started (1 critical). Sensor notices: 1"
    assert all(
        part in digest["message"] for part in ("10.0.0.99 ", "10.0.1.0 ", "The disk is full", "and 82 more")
    )


def test_markup_stays_text(make_outputs, make_webhook):
    webhook = make_webhook()
    outputs = make_outputs(notify=f"{webhook.url}?format=html")
    outputs.alert("<img>")
    assert until(lambda: webhook.messages)[0]["message"] == "&lt;img&gt;"


def test_bad_receivers_hold_up_no_other_and_give_away_no_secret(make_outputs, make_webhook, caplog):
    caplog.set_level(logging.DEBUG)
    hung, failing, good = make_webhook(), make_webhook(), make_webhook()
    hung.awake.clear()
    failing.status = 500
    outputs = make_outputs(notify=(f"{hung.url}?rto=60", failing.url, good.url))
    outputs.publish(event("start"))
    until(lambda: good.messages)
    assert "URL 2 (JSON)" in until(lambda: outputs.health().troubles)["notify_2_failing"]
    shown = f"{outputs.health()} {caplog.text} {OutputSettings(notify=good.url)!r}"
    assert "hunter2" not in shown and "t0ken" not in shown
    failing.status = 200
    until(lambda: failing.messages and not outputs.health().troubles)
    outputs.close(0.05)
    assert not hung.messages


@pytest.mark.parametrize("url", ["hunter2", "", "nosuch://hunter2@127.0.0.1", "tgram://hunter2"])
def test_a_bad_url_is_refused_by_its_place(make_outputs, url):
    with pytest.raises(InputError, match="URL 1 is not") as refusal:
        make_outputs(notify=(url,))
    assert "hunter2" not in str(refusal.value)
