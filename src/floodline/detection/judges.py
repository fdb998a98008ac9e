"""Who judges, given a user's model: one of windows replaces the shipped judge, and one of flows joins it."""

from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

from floodline.detection.judge import ModelJudge
from floodline.errors import InputError
from floodline.model.file import load_model

if TYPE_CHECKING:
    from floodline.detection.flow_judge import FlowJudge

Judges: TypeAlias = "tuple[ModelJudge, FlowJudge | None]"


def judges_for(path: Path | None, *, has_every_packet: bool) -> Judges:
    if path is None or (model := load_model(path)).manifest.table != "flows":
        return ModelJudge(path), None
    if not has_every_packet:
        raise InputError(
            f"{path}: a flow model needs every packet of a flow, so it cannot judge sampled traffic, "
            "flow exports or logs"
        )
    from floodline.detection.flow_judge import FlowJudge

    return ModelJudge(), FlowJudge(model)
