"""`floodline.detect`: the incidents in captures, flow exports and logs."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from floodline.api.arguments import AnyPath, Progress, as_networks, as_paths
from floodline.api.inputs import Traffic
from floodline.detection.detector import Detector
from floodline.detection.judges import judges_for
from floodline.detection.novelty import Novelty
from floodline.detection.results import Detection, Incident
from floodline.errors import InputError
from floodline.output import check_output
from floodline.rules.languages import BPF, LACKING
from floodline.traffic.addresses import Network
from floodline.traffic.record import InputSummary


class DamagedCaptureError(InputError):
    """The input broke off after good packets. `partial` holds what was found in those."""

    def __init__(self, message: str, partial: Detection) -> None:
        super().__init__(message)
        self.partial = partial


def detect(
    inputs: AnyPath | Iterable[AnyPath],
    *,
    protect: str | Network | Iterable[str | Network] = (),
    model: AnyPath | None = None,
    report: AnyPath | None = None,
    exports: bool = False,
    sampling: int = 1,
    rules: str = BPF,
    progress: Progress | None = None,
) -> Detection:
    """Find the floods in capture files or folders, read as one stream in time order; "-" is standard input.

    Zeek and Suricata logs and flow tables are known by their content. With `exports`, the captures hold
    NetFlow, IPFIX or sFlow datagrams, and the traffic that those report is judged.
    `protect` limits the targets to some prefixes, and `report` names an HTML file to write.
    A `model` trained on windows replaces the shipped judge, and one trained on flows works beside it.
    `sampling` says that the input holds one packet in that many, unless an exporter states its own rate.
    `rules` names a language, in which each incident's `filter_in` can then be said.
    `progress` is called, from another thread, with the bytes read and, if known, their total.
    Raises `InputError` for input that cannot be used.
    """
    if rules not in LACKING:
        raise InputError(f"there is no rule language {rules!r}; use one of {', '.join(LACKING)}")
    paths = as_paths(inputs)
    if report:
        check_output(Path(report), [*paths, *([Path(model)] if model else [])])
    traffic = Traffic(paths, exports=exports, sampling=sampling)
    judge, flow_judge = judges_for(Path(model) if model else None, has_every_packet=traffic.has_every_packet)
    detector = Detector(
        judge,
        flow_judge=flow_judge,
        novelty=Novelty(),
        protect=as_networks(protect),
        ports=traffic.ports,
        languages=[rules],
    )
    summary = InputSummary()
    incidents: list[Incident] = []
    damage = None
    try:
        for batch in traffic.batches(summary, progress):
            incidents += detector.feed(batch)
    except InputError as error:
        if not summary.records:
            raise
        damage = str(error)
    incidents += detector.finish()
    if not detector.target_packets:
        where = "the protected prefixes" if protect else "a single host"
        summary.notices.append(f"no packet went to {where}, so nothing was judged")
    incidents.sort(key=lambda incident: (incident.start, -incident.peak_pps))
    detection = Detection(
        summary, tuple(incidents), detector.target_packets, tuple(as_networks(protect)), sampling
    )
    if report:
        from floodline.views.report import write_report

        noted = replace(summary, notices=[*summary.notices, damage]) if damage else summary
        write_report(replace(detection, input=noted), Path(report), ", ".join(path.name for path in paths))
    if damage:
        raise DamagedCaptureError(damage, detection)
    return detection
