import json
import re
from dataclasses import replace
from datetime import timedelta

import pytest

from floodline.detection.results import Filter
from floodline.rules.bpf import NOTHING, to_bpf
from floodline.traffic.record import MPLS_LABEL, VLAN_TAG
from floodline.views import wording
from floodline.views.document import detection_document
from floodline.views.filters import joint_bpf
from floodline.views.terminal import summary
from tests.views.examples import HOSTILE, crowd, detection, incident

LONG_ADDRESS = "2001:db8:1234:5678:9abc:def0:1234:5678"


def plain(result):
    return re.sub(r"\x1b\[\d+m", "", summary(result, 80))


def test_the_document_has_its_published_form():
    document = json.loads(
        json.dumps(detection_document(detection(incident(collateral=None), notices=["cut"])))
    )
    assert document["input"] == {
        "frames": 4391,
        "records": 4373,
        "skipped": {"not-ip": 18},
        "notices": ["cut"],
    }
    (found,) = document["incidents"]
    assert " ".join(found) == (
        "id target start detected end vectors severity peak_pps peak_bps packets victims sources"
        " top_sources confidence evidence ingress direction sender filter"
    )
    assert (found["target"], found["start"]) == ("192.0.2.10/32", "2021-05-15T14:50:40.100000Z")
    assert found["vectors"][0] == {"name": "snmp-amplification", "share": 0.93}
    assert " ".join(found["filter"]) == "bpf rules attack_share collateral connection_collateral"
    assert found["filter"]["rules"][0] == {
        "destination": "192.0.2.10/32",
        "protocol": 17,
        "source_ports": [[161, 161]],
        "action": "drop",
        "bpf": "dst host 192.0.2.10 and udp src port 161",
        "attack_share": 0.93,
        "collateral": None,
        "connection_collateral": None,
    }


def test_no_flood_is_one_line_and_no_packets_is_not_called_no_flood():
    assert plain(detection()) == "No flood found. 4,391 packets read (skipped: 18 not-ip)."
    assert plain(detection(records=0)).startswith("No packet could be decoded")


@pytest.mark.parametrize("copies", [1, 5])
def test_everything_fits_80_columns_but_the_filter_which_is_never_broken(copies):
    found = incident(LONG_ADDRESS, seconds=90_000, evidence=("x" * 253,))
    lines = plain(detection(*[found] * copies)).splitlines()
    assert {line for line in lines if len(line) > 80} == {f"  tcpdump  {found.filter.bpf}"}


def test_many_incidents_give_a_table_and_the_largest_in_detail():
    text = plain(crowd(500))
    assert text.startswith("500 floods on 500 targets.")
    assert re.findall(r"dst host (\S+)", text) == ["10.0.1.243", "10.0.1.242", "10.0.1.241"]
    assert len(text.splitlines()) < 70


def test_evidence_cannot_steer_the_terminal():
    text = plain(detection(incident(evidence=(HOSTILE,))))
    assert r"[red]x[/red] \x1b[2J\x9b2J\u202e\n\udcff" in text
    assert text.replace("\n", "").isprintable()


@pytest.mark.parametrize(
    ("fraction", "words"),
    [(None, "unknown"), (0, "0%"), (0.0002, "<0.1%"), (0.012, "1.2%"), (0.996, "99.6%"), (0.9999, ">99.9%")],
)
def test_a_share_never_rounds_to_none_or_all(fraction, words):
    assert wording.share(fraction) == words


def test_rounding_carries_into_the_next_unit():
    assert wording.rate(999_900, "pps") == "1 Mpps"
    spans = [timedelta(seconds=seconds) for seconds in (0.02, 0.9999, 59.99, 3599.9, 90_000)]
    assert list(map(wording.duration, spans)) == ["20 ms", "1 s", "1 min", "1 h", "1 d 1 h"]


def test_filters_behind_vlan_tags_are_rendered_together():
    incidents = incident(wrappings=(VLAN_TAG,)), incident("192.0.2.11", wrappings=(2 * VLAN_TAG,))
    expression, remarks = joint_bpf(detection(*incidents))
    rules = [entry.rule for found in incidents for entry in found.filter.rules]
    assert expression == to_bpf(rules, (VLAN_TAG, 2 * VLAN_TAG))
    assert ["meant as a rate limit" in remark for remark in remarks] == [True, True]


def test_a_filter_that_the_joint_expression_cannot_hold_is_named():
    labelled = incident("192.0.2.11", wrappings=(MPLS_LABEL,))
    _, remarks = joint_bpf(detection(incident(wrappings=(VLAN_TAG,)), labelled))
    assert any(remark.endswith(labelled.filter.bpf) for remark in remarks)


def test_without_rules_there_is_no_expression():
    unfiltered = replace(incident(), filter=Filter(0, None, None, (), NOTHING))
    assert joint_bpf(detection()) == (None, ["No flood found. There are no rules to print."])
    assert joint_bpf(detection(unfiltered)) == (None, [f"192.0.2.10: {wording.NO_FILTER}"])
