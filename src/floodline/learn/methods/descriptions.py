"""`floodline.methods`: what can be trained, and with which settings."""

from dataclasses import dataclass, replace

from floodline.learn.methods.registry import METHODS, PAPERS, known_method, make_method
from floodline.learn.search.settings import annotations_of, described
from floodline.learn.spaces import Choice, Span


@dataclass(frozen=True, slots=True, kw_only=True)
class Setting:
    name: str
    takes: str  # in words
    default: object
    paper: object  # its value under `paper_settings`
    searched: Span | Choice | None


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


def methods(name: str | None = None) -> tuple[Description, ...]:
    """Every method with its paper and stages, or one with its settings too, which loads its libraries."""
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
    listing = METHODS[name]
    return Description(
        name=name, paper=listing.paper, citation=PAPERS.get(listing.paper or ""), stages=listing.stages
    )
