"""`floodline.assess`: how well a judge does on labelled recordings."""

from collections.abc import Callable, Iterable
from dataclasses import replace

from floodline.arguments import AnyPath, as_networks, as_optional_path, as_paths, as_words
from floodline.assessment.lenses import USUAL_LENSES, Lens
from floodline.assessment.recordings import Recording, read_list
from floodline.assessment.results import JudgeAssessment
from floodline.assessment.trials import AnyJudge, Assessor
from floodline.errors import InputError
from floodline.offline.inputs import Traffic
from floodline.traffic.addresses import Network


class UnreadRecordingsError(InputError):
    """Some recordings cannot be read. `partial` holds the assessment of the others."""

    def __init__(self, partial: JudgeAssessment) -> None:
        super().__init__("; ".join(partial.unread))
        self.partial = partial


def assess(
    lists: AnyPath | Iterable[AnyPath],
    *,
    model: AnyPath | None = None,
    judge: AnyJudge | None = None,
    lenses: str | Iterable[str] = (),
    protect: str | Network | Iterable[str | Network] = (),
    ignore: str | Network | Iterable[str | Network] = (),
    novelty: bool = True,
    seed: int = 0,
    jobs: int = 1,
    progress: Callable[[int, int], None] | None = None,
) -> JudgeAssessment:
    """Score a judge on lists of labelled recordings: the floods that it finds, and its false incidents.

    The judge is the shipped one, a `model` file, or a `judge` object. An object serves every recording;
    a class or function that makes one is called afresh for each trial.
    `lenses` names the ways in which each recording is shown; the default is the six usual ones.
    `protect` is for the recordings whose rows name no prefixes. Incidents within `ignore` are not false.
    Without `novelty`, only the judge can raise an incident.
    `seed` picks the sampled packets and the late start. `jobs` is the number of processes.
    `progress` is called with the number of recordings done and their total.
    Raises `InputError` for a list that cannot be used, and `UnreadRecordingsError` after the last recording.
    """
    if model and judge is not None:
        raise InputError("give a model or a judge, not both")
    if jobs < 1 or seed < 0:
        raise InputError("there must be at least one job, and the seed cannot be negative")
    site, ignored = tuple(as_networks(protect)), tuple(as_networks(ignore))
    assessor = Assessor(
        open_traffic=_open_traffic,
        lenses=list(dict.fromkeys(map(Lens.named, as_words(lenses) or USUAL_LENSES))),
        model=as_optional_path(model),
        judge=judge,
        novelty=novelty,
        seed=seed,
    )
    recordings = [
        replace(recording, protect=recording.protect or site, ignore=recording.ignore + ignored)
        for path in dict.fromkeys(as_paths(lists))
        for recording in read_list(path)
    ]
    if not recordings:
        raise InputError("no list of recordings was given")
    assessment = assessor.assess(recordings, jobs, progress)
    if assessment.unread:
        raise UnreadRecordingsError(assessment)
    return assessment


def _open_traffic(recording: Recording) -> Traffic:
    if recording.outgoing and not recording.protect:
        raise InputError("--outgoing needs --protect")
    return Traffic([recording.path], exports=recording.exports, sampling=recording.sampling)
