import re

from floodline.sensor.status import Status
from floodline.store.entries import EnforcerStatus
from floodline.store.store import History, KeptIncident
from floodline.views.console import Situation, render
from tests.views.examples import START, incident


def situation(incidents, newest):
    listed = History(tuple(KeptIncident(each, True, False) for each in incidents[-newest:]), len(incidents))
    return Situation(START.timestamp(), Status(0, {}, incidents), False, "", listed, EnforcerStatus(), [])


def test_a_minor_flood_raises_no_alarm():
    assert situation([incident(pps=46)], 1).headline == ("Minor flood on 192.0.2.10", "costly")


def test_newer_minor_floods_do_not_hide_a_critical_one():
    floods = [incident(seconds=0.2), *(incident(f"10.0.0.{n}", id=str(n), pps=46) for n in range(5))]
    page = render("live", situation(floods, 2), traffic=[], most_rules=5)
    assert page["title"] == "6 floods: 1 critical, 5 minor · Floodline"
    assert re.findall(r'class="severity (\w+)"', page["html"]) == ["critical", "minor"]
    assert "186,000 packets in 200 ms" in page["html"]
