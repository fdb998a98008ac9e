"""Finding the incidents in captures, flow exports and logs."""

from pathlib import Path

from floodline.detection.anomaly.novelty import Novelty
from floodline.detection.detector import Detector
from floodline.detection.results import Detection, Floors, Incident
from floodline.detection.scoring.judge import judges_for
from floodline.errors import InputError
from floodline.measure.state import NO_OUTGOING, OUTGOING_ON_UPLINK
from floodline.offline.inputs import Traffic
from floodline.output_files import FileKind, check_output
from floodline.read_ahead import Progress
from floodline.rules.languages import LACKING
from floodline.traffic.addresses import Network
from floodline.traffic.record import InputSummary


class DamagedCaptureError(InputError):
    """Some input is damaged. `partial` holds what was found before each fault and in the other files."""

    def __init__(self, message: str, partial: Detection) -> None:
        super().__init__(message)
        self.partial = partial


def check_request(language: str, report: Path | None, read: list[Path | None]) -> None:
    if language not in LACKING:
        raise InputError(f"there is no rule language {language!r}; use one of {', '.join(LACKING)}")
    if report:
        check_output(report, read, FileKind.HTML, read_from_folders=False)


def detect_in(
    traffic: Traffic,
    model: Path | None,
    networks: tuple[Network, ...],
    outgoing: bool,
    floors: Floors | None,
    language: str,
    progress: Progress | None,
) -> tuple[Detection, str | None]:
    """Also returns what is damaged, if the input could be read only in part."""
    judge, flow_judge = judges_for(model, has_every_packet=traffic.has_every_packet)
    detector = Detector(
        judge,
        flow_judge=flow_judge,
        novelty=Novelty(),
        protect=networks,
        outgoing=OUTGOING_ON_UPLINK if outgoing else NO_OUTGOING,
        ports=traffic.ports,
        languages=[language],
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
        traffic.sampling,
        tuple(observed),
        detector.suppressed,
    )
    return detection, damage
