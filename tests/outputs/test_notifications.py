import logging

import pytest

from floodline.errors import InputError
from floodline.respond.outputs import notifier
from floodline.respond.outputs.settings import OutputSettings
from tests.outputs.news import event, until


@pytest.fixture(autouse=True)
def quick(monkeypatch):
    monkeypatch.setattr(notifier, "_GATHERING", 0)


def test_start_new_vector_and_end_are_told_without_text_from_traffic(make_outputs, make_webhook):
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
        ("Flood on 192.0.2.10 started: snmp-amplification", "failure"),
        ("Flood on 192.0.2.10 changed: udp-flood", "warning"),
        ("Flood on 192.0.2.10 ended: snmp-amplification", "success"),
    ]
    assert "drop UDP from port 161" in webhook.messages[0]["message"]
    assert "evil" not in str(webhook.messages)


def test_past_the_rate_limit_a_crowd_is_one_digest(make_outputs, make_webhook, monkeypatch):
    monkeypatch.setattr(notifier, "_BURST", 1)
    webhook = make_webhook()
    outputs = make_outputs(notify=webhook.url)
    outputs.alert("eth0 is down")
    until(lambda: webhook.messages)
    for n in range(100):
        outputs.publish(event("start", f"10.0.0.{n}", id=str(n), pps=1000 + n))
    outputs.alert("The disk is full")
    outputs.close(30)
    _, digest = webhook.messages
    assert digest["title"] == "Floods: 100 started. Sensor notices: 1"
    assert all(part in digest["message"] for part in ("10.0.0.99 ", "The disk is full", "and 81 more"))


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
