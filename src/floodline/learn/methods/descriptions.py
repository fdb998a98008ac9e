"""Describes the methods for users: their papers, stages and settings."""

from dataclasses import dataclass, replace

from floodline.learn.methods.registry import METHODS, PAPERS, known_method, make_method
from floodline.learn.methods.settings import Choice, Range, annotations_of, described


@dataclass(frozen=True, slots=True, kw_only=True)
class Setting:
    name: str
    takes: str  # in words
    default: object
    paper: object  # its value under `paper_settings`
    searched: Range | Choice | None


@dataclass(frozen=True, slots=True, kw_only=True)
class Description:
    name: str
    paper: str | None  # its letter
    citation: str | None
    stages: str
    # These are filled in only for a method that is asked for by name.
    search: str | None = None
    trials: int | None = None
    settings: tuple[Setting, ...] | None = None


def describe_methods(name: str | None) -> tuple[Description, ...]:
    if name is None:
        return tuple(map(_listed, METHODS))
    method = make_method(name)
    settings = tuple(
        Setting(
            name=key,
            takes=described(annotation),
            default=getattr(method, key),
            paper=method.paper_settings.get(key, getattr(method, key)),
            searched=method.space.get(key),
        )
        for key, annotation in annotations_of(method).items()
    )
    search = method.default_search if method.space else None
    return (
        replace(_listed(known_method(name)), search=search, trials=method.default_trials, settings=settings),
    )


def _listed(name: str) -> Description:
    entry = METHODS[name]
    return Description(
        name=name, paper=entry.paper, citation=PAPERS.get(entry.paper or ""), stages=entry.stages
    )
