"""`floodline.detect`: the incidents in captures, flow exports and logs."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from floodline.arguments import AnyPath, Progress, as_networks, as_optional_path, as_paths
from floodline.detection.anomaly.novelty import Novelty
from floodline.detection.detector import Detector
from floodline.detection.results import Detection, Incident
from floodline.detection.scoring.judge import judges_for
from floodline.errors import InputError
from floodline.measure.state import NO_OUTGOING, OUTGOING_ON_UPLINK
from floodline.offline.inputs import Traffic
from floodline.output_files import FileKind, check_output
from floodline.rules.languages import BPF, LACKING
from floodline.traffic.addresses import Network
from floodline.traffic.record import InputSummary


class DamagedCaptureError(InputError):
    """Some input is damaged. `partial` holds what was found before each fault and in the other files."""

    def __init__(self, message: str, partial: Detection) -> None:
        super().__init__(message)
        self.partial = partial


def detect(
    inputs: AnyPath | Iterable[AnyPath],
    *,
    protect: str | Network | Iterable[str | Network] = (),
    config: AnyPath | None = None,
    outgoing: bool = False,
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
    With `outgoing`, floods that leave those prefixes are found too.
    `config` is a sensor's settings file. Its severity floors are used, and its prefixes without `protect`.
    A `model` trained on windows replaces the shipped judge, and one trained on flows works beside it.
    `sampling` says that the input holds one packet in that many, unless an exporter states its own rate.
    `rules` names a language, in which each incident's `filter_in` can then be said.
    `progress` is called, from another thread, with the bytes read and, if known, their total.
    Raises `InputError` for input that cannot be used.
    """
    if rules not in LACKING:
        raise InputError(f"there is no rule language {rules!r}; use one of {', '.join(LACKING)}")
    paths, networks, floors = as_paths(inputs), tuple(as_networks(protect)), None
    if report:
        read = [*paths, as_optional_path(model), as_optional_path(config)]
        check_output(Path(report), read, FileKind.HTML, read_from_folders=False)
    if config:
        from floodline.config.settings import load_settings

        settings = load_settings(Path(config), protect=tuple(map(str, networks)))
        networks, floors = settings.protect, settings.severity.floors
    if outgoing and not networks:
        raise InputError("outgoing floods are those that leave the protected prefixes, so name some")
    traffic = Traffic(paths, exports=exports, sampling=sampling)
    judge, flow_judge = judges_for(as_optional_path(model), has_every_packet=traffic.has_every_packet)
    detector = Detector(
        judge,
        flow_judge=flow_judge,
        novelty=Novelty(),
        protect=networks,
        outgoing=OUTGOING_ON_UPLINK if outgoing else NO_OUTGOING,
        ports=traffic.ports,
        languages=[rules],
        floors=floors,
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
    if not (detector.target_packets or incidents):
        where = "the protected prefixes" if networks else "a single host"
        summary.notices.append(f"no packet went to {where}, so nothing was judged")
    incidents.sort(key=lambda incident: (incident.start, -incident.peak_pps))
    observed = [event.observation for event in detector.take_observations() if event.name == "end"]
    observed.sort(key=lambda observation: observation.start)
    detection = Detection(
        summary,
        tuple(incidents),
        detector.target_packets,
        networks,
        sampling,
        tuple(observed),
        detector.suppressed,
    )
    if report:
        from floodline.views.report import write_detection_report

        noted = replace(summary, notices=[*summary.notices, damage]) if damage else summary
        write_detection_report(
            replace(detection, input=noted), Path(report), ", ".join(path.name for path in paths)
        )
    if damage:
        raise DamagedCaptureError(damage, detection)
    return detection
