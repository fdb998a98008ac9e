"""What an assessment reports."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median
from typing import Literal, TypeAlias

from floodline.assessment.recordings import LabelledFlood, Recording
from floodline.detection.results import Incident, Severity
from floodline.errors import InputError

FloodOutcome: TypeAlias = Literal["found", "wrong-vector", "wrong-target", "missed"]


@dataclass(frozen=True, slots=True)
class Finding:
    """What became of one labelled flood."""

    flood: LabelledFlood
    outcome: FloodOutcome
    incident: Incident | None
    delay_seconds: float | None
    samples: int  # packets to its target that the lens let through while it lasted


@dataclass(frozen=True, slots=True)
class RecordingTrial:
    """One recording through one lens."""

    recording: Recording
    lens: str
    seconds: float  # of traffic, without its long silences
    windows: int  # that passed the screen, and so reached the judge
    findings: tuple[Finding, ...]
    false_incidents: tuple[Incident, ...]


@dataclass(frozen=True, slots=True)
class LensScore:
    """The sum of some trials."""

    recordings: int
    reached_judge: int  # recordings with a window that the judge was shown
    hours: float
    floods: int
    right_target: int
    found: int  # with the right vector too
    median_delay_seconds: float | None  # of those with the right target
    longest_delay_seconds: float | None
    false_incidents: dict[Severity, int]

    @classmethod
    def of(cls, trials: Sequence[RecordingTrial]) -> "LensScore":
        findings = [finding for trial in trials for finding in trial.findings]
        on_target = [finding for finding in findings if finding.outcome in ("found", "wrong-vector")]
        delays = [finding.delay_seconds for finding in on_target if finding.delay_seconds is not None]
        false = Counter(incident.severity for trial in trials for incident in trial.false_incidents)
        return cls(
            recordings=len(trials),
            reached_judge=sum(trial.windows > 0 for trial in trials),
            hours=sum(trial.seconds for trial in trials) / 3600,
            floods=len(findings),
            right_target=len(on_target),
            found=sum(finding.outcome == "found" for finding in findings),
            median_delay_seconds=round(median(delays), 3) if delays else None,
            longest_delay_seconds=max(delays, default=None),
            false_incidents={severity: false[severity] for severity in Severity},
        )

    @property
    def false_per_hour(self) -> dict[Severity, float | None]:
        counts = self.false_incidents.items()
        return {severity: count / self.hours if self.hours else None for severity, count in counts}


@dataclass(frozen=True, slots=True)
class JudgeAssessment:
    trials: tuple[RecordingTrial, ...]  # in the order of the lists
    lenses: tuple[str, ...]  # as they were asked for
    seed: int
    unread: tuple[str, ...] = ()  # why some recordings have no trials

    @property
    def scores(self) -> dict[str, LensScore]:
        """By lens, for those that suited some recording."""
        trials = {lens: [trial for trial in self.trials if trial.lens == lens] for lens in self.lenses}
        return {lens: LensScore.of(its) for lens, its in trials.items() if its}

    def by_list(self) -> dict[str, "JudgeAssessment"]:
        lists: dict[str, list[RecordingTrial]] = {}
        for trial in self.trials:
            lists.setdefault(str(trial.recording.listed_in), []).append(trial)
        return {
            name: JudgeAssessment(tuple(trials), self.lenses, self.seed) for name, trials in lists.items()
        }


class UnreadRecordingsError(InputError):
    """Some recordings cannot be read. `partial` holds the assessment of the others."""

    def __init__(self, partial: JudgeAssessment) -> None:
        super().__init__("; ".join(partial.unread))
        self.partial = partial
