"""How a running part is doing."""

from dataclasses import dataclass, field


@dataclass(frozen=True, slots=True)
class Health:
    """Of an input, an output or the store."""

    counts: dict[str, int] = field(default_factory=dict)  # since the start, by a name such as "kernel_drops"
    # What is wrong now, as sentences. A key stays the same while its trouble lasts.
    troubles: dict[str, str] = field(default_factory=dict)
