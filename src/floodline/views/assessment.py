"""An assessment as text for a terminal, and as plain data."""

from collections.abc import Iterator, Mapping
from dataclasses import asdict
from datetime import timedelta

from typer import style

from floodline.assessment.results import Finding, JudgeAssessment, LensScore, RecordingTrial
from floodline.detection import words
from floodline.detection.document import incident_document
from floodline.detection.results import Incident, Severity
from floodline.rules.words import network_in_words
from floodline.views import wording
from floodline.views.terminal import column, fitted
from floodline.views.text import printable

_ANY_WIDTH = 200
_RATE_TOLERANCE = 0.25
_INCIDENT_KEYS = ("target", "vectors", "severity", "start", "detected", "peak_pps", "confidence")


def assessment_text(assessment: JudgeAssessment) -> str:
    parts = assessment.by_list()
    if len(parts) > 1:
        parts["All lists"] = assessment
    sections = [[style(printable(name), bold=True), *_table(part.scores)] for name, part in parts.items()]
    trials = assessment.trials
    findings = [(trial, finding) for trial in trials for finding in trial.findings]
    mistakes = {
        "Floods not found": [
            _line(trial, _miss(finding)) for trial, finding in findings if finding.outcome != "found"
        ],
        f"Peaks that are off by over {_RATE_TOLERANCE:.0%}": [
            _line(trial, text) for trial, finding in findings if (text := _wrong_rate(finding))
        ],
        "False incidents": [
            _line(trial, _incident(incident)) for trial in trials for incident in trial.false_incidents
        ],
    }
    sections += [[style(heading, bold=True), *lines] for heading, lines in mistakes.items() if lines]
    return "\n\n".join(map("\n".join, sections))


def _table(by_lens: Mapping[str, LensScore]) -> Iterator[str]:
    scores = by_lens.values()
    columns = {
        "Files": [f"{score.recordings:,}" for score in scores],
        "Traffic": [words.duration(timedelta(hours=score.hours)) for score in scores],
        "Floods": [f"{score.floods:,}" for score in scores],
        "On target": [f"{score.right_target:,}" for score in scores],
        "Found": [f"{score.found:,}" for score in scores],
        "Delay": [
            "-" if (delay := score.median_delay_seconds) is None else f"{delay:.1f} s" for score in scores
        ],
        **{f"False {severity}": [_false(score, severity) for score in scores] for severity in Severity},
    }
    figures = [column(heading, cells, ">") for heading, cells in columns.items()]
    return fitted([column("Lens", list(by_lens)), *figures], _ANY_WIDTH)


def _false(score: LensScore, severity: Severity) -> str:
    count, rate = score.false_incidents[severity], score.false_per_hour[severity]
    return f"{count:,} ({rate:,.{0 if rate >= 10 else 2}f}/h)" if rate else f"{count:,}"


def _line(trial: RecordingTrial, text: str) -> str:
    return printable(f"  {trial.recording.name}, {trial.lens}: {text}")


def _miss(finding: Finding) -> str:
    flood = f"{' or '.join(finding.flood.vectors) or 'flood'} on {network_in_words(finding.flood.target)}"
    if finding.incident:
        return f"{flood} was reported as {_incident(finding.incident)}"
    return f"{flood} was missed, with {words.counted(finding.samples, 'packet')} seen"


def _wrong_rate(finding: Finding) -> str | None:
    true, incident = finding.flood.pps, finding.incident
    if not (true and incident) or abs(incident.peak_pps / true - 1) <= _RATE_TOLERANCE:
        return None
    return f"{incident.peak_pps:,} pps for {true:,.0f} on {network_in_words(incident.target)}"


def _incident(incident: Incident) -> str:
    return (
        f"{incident.severity} {wording.main_vector(incident)} on {network_in_words(incident.target)}, "
        f"{incident.peak_pps:,} pps at {wording.moment(incident.start)}"
    )


def assessment_document(assessment: JudgeAssessment) -> dict[str, object]:
    return {
        "seed": assessment.seed,
        "lenses": _scores(assessment),
        "lists": {name: _scores(listed) for name, listed in assessment.by_list().items()},
        "trials": [_trial_document(trial) for trial in assessment.trials],
        "unread": list(assessment.unread),
    }


def _scores(assessment: JudgeAssessment) -> dict[str, object]:
    scores = assessment.scores.items()
    return {lens: {**asdict(score), "false_per_hour": score.false_per_hour} for lens, score in scores}


def _trial_document(trial: RecordingTrial) -> dict[str, object]:
    floods = [
        {
            "target": str(finding.flood.target),
            "vectors": list(finding.flood.vectors),
            "pps": finding.flood.pps,
            "outcome": finding.outcome,
            "delay_seconds": finding.delay_seconds,
            "samples": finding.samples,
            "incident": finding.incident and _incident_document(finding.incident),
        }
        for finding in trial.findings
    ]
    return {
        "list": str(trial.recording.listed_in),
        "file": trial.recording.name,
        "grade": trial.recording.grade or None,
        "lens": trial.lens,
        "seconds": round(trial.seconds, 3),
        "windows": trial.windows,
        "floods": floods,
        "false_incidents": [_incident_document(incident) for incident in trial.false_incidents],
    }


def _incident_document(incident: Incident) -> dict[str, object]:
    whole = incident_document(incident)
    return {key: whole[key] for key in _INCIDENT_KEYS}
