"""Marks, and how a candidate compares."""

from dataclasses import asdict
from typing import TYPE_CHECKING

from floodline.feedback.marks import Mark
from floodline.rules.words import network_in_words
from floodline.views.text import printable

if TYPE_CHECKING:  # listing marks must not load the training libraries
    from floodline.feedback.promotion import Retraining


def mark_line(mark: Mark) -> str:
    verdict = "missed" if mark.is_missed else "true" if mark.is_attack else "false"
    what = f"{mark.vector} on {network_in_words(mark.target)} at {mark.start:%Y-%m-%d %H:%M:%S %Z}"
    note = f": {mark.note}" if mark.note else ""
    return printable(f"{mark.id} {verdict}: {what}, {mark.windows:,} windows, by {mark.who}{note}")


def retraining_text(result: "Retraining") -> str:
    totals = (
        sum(getattr(found, name) for found in result.scenarios) for name in ("cases", "before", "after")
    )
    rows = [
        *(mark._replace(name=f"Windows of mark {mark.name}") for mark in result.marks),
        result.ordinary._replace(name="Ordinary windows of this site"),
        ("Scenes of the standard scenarios", *totals),
    ]
    lines = [f"{'Held out from training':<36}{'Cases':>8}{'Wrong before':>14}{'Wrong now':>11}"]
    lines += [f"{name:<36}{cases:>8,}{before:>14,}{after:>11,}" for name, cases, before, after in rows]
    lines += ["", *result.notes]
    if result.promoted:
        lines.append(f"Promoted as {result.promoted}. A sensor without --model takes it up in a few seconds.")
    elif result.objections:
        lines.append(f"{result.candidate} cannot be promoted:")
        lines += [f"- {objection}" for objection in result.objections]
    else:
        lines.append(f"{result.candidate} passes. 'floodline retrain --promote' installs it.")
    return "\n".join(lines)


def retraining_document(result: "Retraining") -> dict[str, object]:
    return asdict(result) | {
        "candidate": str(result.candidate),
        "promoted": result.promoted and str(result.promoted),
        "marks": [mark._asdict() for mark in result.marks],
        "ordinary": result.ordinary._asdict(),
        "scenarios": [scenario._asdict() for scenario in result.scenarios],
    }
