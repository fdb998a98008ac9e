from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import floodline
from floodline import InputError
from floodline.detection.detector import Detector
from floodline.detection.scoring.flow_judge import FlowJudge, check_measurable
from floodline.detection.scoring.judge import ModelJudge
from floodline.measure.flow_schema import FLOW_FAMILY, FLOW_FEATURE_VERSION
from tests.plain_traffic import Net, batches, detect_in, join, seconds_of


class Rule:
    """A flow model of one column, whose verdicts a test can foresee."""

    path = Path("rule.model")

    def __init__(self, flags=lambda answers: answers == 0, **changes):
        fields = {"columns": ("bwd_packets",), "family": FLOW_FAMILY, "feature_version": FLOW_FEATURE_VERSION}
        self.manifest = SimpleNamespace(threshold=0.5, sequence_length=1, **fields | changes)
        self.flags, self.rows = flags, 0

    def predict(self, features):
        self.rows += len(features)
        return self.flags(features[:, 0]).astype(np.float32)


class Blind:
    threshold = 0.7

    def __call__(self, meter, tick):
        return np.zeros(len(tick.windows), np.float32)


def everything(answers):
    return answers >= 0


def detect_with(model, rows, judge=None, size=16384):
    detector = Detector(judge or Blind(), flow_judge=FlowJudge(model))
    return [each for batch in batches(rows, size) for each in detector.feed(batch)] + detector.finish()


def test_it_raises_an_incident_that_the_judge_misses_wherever_batches_are_cut(net):
    rows = join(net.visits(20, 0, 40, 1), net.syn_flood(2000, 20, 30, 1))
    [incident] = detect_with(Rule(), rows)
    assert (incident.target, incident.vectors[0].name) == (net.prefix(1), "syn-flood")
    assert 19.5 < seconds_of(incident.start) < 21
    assert 22 < seconds_of(incident.detected) < 24.5
    assert seconds_of(incident.end) > 29
    assert incident.evidence[-1].endswith("it alone raised this incident")
    assert detect_with(Rule(), rows, size=333) == [incident]


@pytest.mark.parametrize(("flags", "share"), [(everything, "100%"), (lambda answers: answers < 0, "0%")])
def test_it_adds_evidence_and_never_overrules_the_judge(net, flags, share):
    rows = join(net.visits(20, 0, 30, 1), net.syn_flood(2000, 20, 25, 1))
    [alone], [beside] = detect_in(rows), detect_with(Rule(flags), rows, ModelJudge())
    assert (beside.start, beside.detected) == (alone.start, alone.detected)
    assert (beside.filter.bpf, beside.filter.collateral) == (alone.filter.bpf, alone.filter.collateral)
    # It can add a suspected window, which moves the estimates a little.
    assert beside.peak_pps == pytest.approx(alone.peak_pps, rel=0.01)
    assert beside.evidence[1:-1] == alone.evidence[1:]
    assert beside.evidence[-1].startswith(f"The flow model flags {share} of")
    assert "alone" not in beside.evidence[-1]


@pytest.mark.parametrize(
    "traffic",
    [
        pytest.param(lambda net: net.queries(1000, 0, 30, 1, 53), id="busy from the start"),
        pytest.param(lambda net: net.queries(2000, 20, 21.5, 1, 53), id="a short burst"),
        pytest.param(lambda net: net.queries(50, 20, 30, 1, 53), id="few flows"),
        pytest.param(
            lambda net: net.streams(3000, 20, 30, 1, protocol=17, answer_every=10**6), id="long flows"
        ),
    ],
)
def test_a_model_that_flags_everything_raises_nothing_on(traffic):
    net = Net()
    assert detect_with(Rule(everything), join(net.visits(5, 0, 30, 2), traffic(net))) == []


def test_work_is_bounded_however_many_targets_are_flooded():
    net, model = Net(), Rule()
    flood = net.syn_flood(60_000, 10, 12, lambda times: 256 * net.any_of(300, times) + 1)
    detect_with(model, join(net.visits(5, 0, 12, 2), flood))
    assert 0 < model.rows <= 3 * 64 * 96


@pytest.mark.parametrize("change", [{"family": "netflow"}, {"columns": ("sttl",)}, {"feature_version": 0}])
def test_a_model_of_other_columns_is_refused(change):
    with pytest.raises(InputError, match="cannot be measured from packets"):
        check_measurable(Rule(**change))


def test_a_model_trained_on_simulated_flows_testifies_in_detect(tmp_path):
    capture, table, model = tmp_path / "scene.pcap", tmp_path / "flows.parquet", tmp_path / "flows.model"
    floodline.simulate("demo", capture)
    floodline.flows(capture, table, labels=tmp_path / "scene.labels.csv")
    floodline.train(table, model, max_rows=20_000)
    alone, beside = floodline.detect(capture).incidents, floodline.detect(capture, model=model).incidents
    assert [each.id for each in beside] == [each.id for each in alone] != []
    assert all(each.evidence[-1].startswith("The flow model flags") for each in beside)
    with pytest.raises(InputError, match="cannot judge sampled traffic"):
        floodline.detect(capture, model=model, sampling=100)
