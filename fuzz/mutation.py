"""Small seeded changes, drawn towards the values that break lengths, counts and types."""

import json
from random import Random
from typing import Any

_EDGES = (b"\0", b"\1", b"\3", b"\x0c", b"\x80", b"\xff", b"\0\0", b"\0\1", b"\0\4", b"\xff\xff")
_WIDE_EDGES = (bytes(4), b"\xff" * 4, b"\x7f\xff\xff\xff", b"\xff\xff\xff\x7f", b"\xff" * 8)
_NUMBERS = (0, 1, -1, 2, 255, 2**31, 2**63, -(2**64), 10**400, 0.5, 1e300, float("nan"), float("inf"))
_OTHERS = (None, True, "", "\ud800", [], [[]], [0], [[0]], {})


def mutated(content: bytes, chance: Random) -> bytes:
    changed = bytearray(content)
    for _ in range(chance.randrange(5) if content else 0):
        at = chance.randrange(len(changed))
        flipped, moved = [changed[at] ^ 1 << chance.randrange(8)], chance.randrange(len(changed))
        piece = chance.choice(
            [
                *(chance.choice(_EDGES), chance.choice(_EDGES), chance.choice(_WIDE_EDGES)),
                *(flipped, chance.randbytes(1), changed[moved : moved + chance.randint(1, 16)]),
            ]
        )
        changed[at : at + (len(piece) if chance.random() < 0.9 else chance.randrange(9))] = piece
    return bytes(changed[: chance.randrange(len(changed) + 1)] if chance.random() < 0.1 else changed)


def mutated_json(content: bytes, chance: Random) -> bytes:
    """Still JSON, with one value changed: mutated bytes seldom get past its syntax."""
    try:
        root = [json.loads(content)]
    except (ValueError, RecursionError):
        return mutated(content, chance)
    places = _places(root)
    holder, key = chance.choice(places)
    other_holder, other_key = chance.choice(places)
    copy = json.loads(json.dumps(other_holder[other_key]))
    holder[key] = chance.choice([chance.choice(_NUMBERS), chance.choice(_OTHERS), copy])
    return json.dumps(root[0]).encode()


def _places(holder: Any) -> list[tuple[Any, Any]]:
    keys = holder if isinstance(holder, dict) else range(len(holder)) if isinstance(holder, list) else ()
    return [place for key in keys for place in [(holder, key), *_places(holder[key])]]
