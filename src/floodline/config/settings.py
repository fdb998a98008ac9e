"""The schema of the settings file, and loading it with the command line's overrides."""

import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import Field, ValidationError, field_validator, model_validator

from floodline.config.fields import (
    AddressText,
    CollectorHostPort,
    HostPort,
    OneOrMore,
    Prefixes,
    RelativePath,
    Section,
    WholeNumber,
    Words,
)
from floodline.config.messages import faults, syntax_message, validation_message
from floodline.config.mitigation import MitigationSettings
from floodline.config.outputs import OutputSettings
from floodline.detection.severity import Floors
from floodline.errors import InputError
from floodline.traffic.addresses import Network, parse_network

_MOST_BYTES = 8 << 20  # of the settings, and of each list of networks
_Rate = Annotated[WholeNumber, Field(ge=1, le=1 << 24)]
_FLOORS = Floors()


class CaptureSettings(Section):
    """Packets from this host's own interfaces. Needs Linux and CAP_NET_RAW."""

    interfaces: Words = Field(default=(), description="The interfaces to watch.", examples=[["eth0"]])


class CollectorSettings(Section):
    """NetFlow v5 and v9, IPFIX and sFlow v5 from routers and switches. Any port takes any of them."""

    listen: Annotated[tuple[CollectorHostPort, ...], OneOrMore] = Field(
        default=(),
        description="The UDP addresses to listen on. A bare address means port 2055, a bare port means "
        "loopback, and IPv6 goes in brackets.",
        examples=[["127.0.0.1:2055", "[::1]:6343"]],
    )
    goflow2: bool = Field(
        default=False,
        description="Read goflow2's JSON lines from standard input, instead of listening.",
    )
    exporters: Prefixes = Field(
        default=(),
        description="The addresses or prefixes that may send records. Needed to listen anywhere but on "
        "loopback, since whoever can reach the collector can forge records.",
        examples=[["192.0.2.1", "198.51.100.0/28"]],
    )
    sampling: dict[AddressText, _Rate] = Field(
        default={},
        description="Sampling rates by exporter, as one packet in N. They overrule what the exporter says.",
        examples=[{"192.0.2.1": 1000}],
    )
    default_sampling: _Rate = Field(
        default=1, description="The rate of an exporter for which no other is known."
    )

    @field_validator("sampling", mode="before")
    @classmethod
    def _quoted(cls, rates: object) -> object:
        if not isinstance(rates, dict):
            raise ValueError(
                'takes a rate for each exporter, such as { "192.0.2.1" = 1000 }; '
                "one rate for all that do not send their own is default_sampling"
            )
        if any(isinstance(rate, dict) for rate in rates.values()):
            raise ValueError('each address goes in quotes, such as "192.0.2.1" = 1000')
        return rates


class SeveritySettings(Section):
    """The rates from which an incident is major or critical; either of a pair is enough. Below them it is
    minor, unless it exhausts a service. Bans, notifications and rules all go by the severity."""

    major_pps: WholeNumber = Field(
        default=_FLOORS.major_pps, ge=0, description="Packets a second from which it is major."
    )
    major_bps: WholeNumber = Field(
        default=_FLOORS.major_bps, ge=0, description="Bits a second from which it is major."
    )
    critical_pps: WholeNumber = Field(
        default=_FLOORS.critical_pps, ge=0, description="Packets a second from which it is critical."
    )
    critical_bps: WholeNumber = Field(
        default=_FLOORS.critical_bps, ge=0, description="Bits a second from which it is critical."
    )

    @model_validator(mode="after")
    def _in_order(self) -> Self:
        if self.major_pps > self.critical_pps or self.major_bps > self.critical_bps:
            raise ValueError("a major floor cannot lie above the critical one")
        return self

    @property
    def floors(self) -> Floors:
        return Floors(**self.model_dump())


class HistorySettings(Section):
    """What the state keeps of past incidents."""

    days: WholeNumber = Field(
        default=90,
        ge=1,
        le=36_500,
        description="An incident and its sample are deleted this long after its end.",
    )
    sample_packets: WholeNumber = Field(
        default=500, ge=0, le=10_000, description="The most packets kept of each incident; 0 keeps none."
    )


class ConsoleSettings(Section):
    """The operator's console, with its API under /api/ and metrics at /metrics."""

    listen: HostPort | None = Field(
        default=None,
        description="Where to serve it, in plain HTTP. A port alone means loopback.",
        examples=["127.0.0.1:9747"],
    )
    names: Words = Field(
        default=(),
        description="The host names that it answers to, with no port, besides localhost and addresses.",
        examples=[["sensor.example.net"]],
    )


class Settings(Section):
    """Settings for 'floodline watch --config FILE'. To change one, remove the # before it; SIGHUP makes
    a running sensor read the file again. Paths are relative to this file."""

    protect: Prefixes = Field(
        default=(),
        description="The addresses and prefixes to protect. With none, a sensor on an interface protects "
        "the host's own addresses there.",
        examples=[["192.0.2.0/24", "198.51.100.7", "2001:db8::/32"]],
    )
    protect_files: Annotated[tuple[RelativePath, ...], OneOrMore] = Field(
        default=(),
        description="Files of more prefixes to protect, one a line with # comments, as FastNetMon's are.",
        examples=[["networks_list"]],
    )
    outgoing: bool = Field(default=True, description="Also report floods that leave the protected prefixes.")
    model: RelativePath | None = Field(
        default=None, description="Judge with a model from 'floodline train'.", examples=["judge.floodline"]
    )
    state: RelativePath | None = Field(
        default=None,
        description="The folder for incidents, baselines and templates. Without it: $STATE_DIRECTORY, "
        "$XDG_STATE_HOME/floodline or ~/.local/state/floodline.",
        examples=["/var/lib/floodline"],
    )
    capture: CaptureSettings = CaptureSettings()
    collector: CollectorSettings = CollectorSettings()
    severity: SeveritySettings = SeveritySettings()
    history: HistorySettings = HistorySettings()
    console: ConsoleSettings = ConsoleSettings()
    outputs: OutputSettings = OutputSettings()
    mitigation: MitigationSettings = MitigationSettings()


# For each override: its option, and the setting that it replaces.
_OVERRIDES = {
    "interfaces": ("--interface", ("capture", "interfaces")),
    "listen": ("--listen", ("collector", "listen")),
    "goflow2": ("--goflow2", ("collector", "goflow2")),
    "protect": ("--protect", ("protect",)),
    "state": ("--state", ("state",)),
    "model": ("--model", ("model",)),
    "console": ("--console", ("console", "listen")),
    "metrics": ("--metrics", ("outputs", "metrics")),
}


def load_settings(path: Path | None, **overrides: Any) -> Settings:
    """The file's settings, overridden by the command line's. An empty override counts as not given."""
    settings = _from_file(path) if path else Settings()
    for name, value in overrides.items():
        if value:
            settings = _overridden(settings, name, value)
    if overrides.get("protect"):
        return settings.model_copy(update={"protect_files": ()})
    listed = [network for file in settings.protect_files for network in _networks_in(file)]
    protect = tuple(dict.fromkeys([*settings.protect, *listed]))
    if settings.protect_files and not protect:  # which would protect something else instead
        raise InputError(f"{settings.protect_files[0]}: lists no prefix to protect")
    return settings.model_copy(update={"protect": protect})


def _from_file(path: Path) -> Settings:
    text = _text_of(path)
    try:
        try:
            return Settings.model_validate(tomllib.loads(text), context={"folder": path.absolute().parent})
        except tomllib.TOMLDecodeError as error:
            message = syntax_message(path, text, error)
        except ValidationError as error:
            message = validation_message(
                path, text, Settings, error
            )  # which parses again, deeper in the stack
    except (RecursionError, ValueError):
        message = f"{path}: holds a value that is too long or too deeply nested"
    raise InputError(message)


def _overridden(settings: Settings, name: str, value: object) -> Settings:
    option, (*section, key) = _OVERRIDES[name]
    part = getattr(settings, section[0]) if section else settings
    try:
        part = type(part).model_validate({**dict(part), key: value}, context={"folder": Path.cwd()})
    except ValidationError as error:
        raise InputError(f"{option}: {next(faults(type(part), error))[1]}") from None
    return settings.model_copy(update={section[0]: part} if section else {key: getattr(part, key)})


def _networks_in(path: Path) -> Iterator[Network]:
    for number, line in enumerate(_text_of(path).split("\n"), 1):
        if entry := line.partition("#")[0].strip():
            try:
                yield parse_network(entry)
            except InputError as error:
                raise InputError(f"{path}, line {number}: {error}") from None


def _text_of(path: Path) -> str:
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(_MOST_BYTES + 1)
    except OSError as error:
        raise InputError(f"{path}: cannot read this file: {error.strerror}") from None
    except UnicodeDecodeError:
        raise InputError(f"{path}: is not UTF-8 text; save it as UTF-8") from None
    if len(text) > _MOST_BYTES:
        raise InputError(f"{path}: is larger than the {_MOST_BYTES >> 20} MiB that settings may take")
    return text
