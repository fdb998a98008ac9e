"""The line that each key and item of a TOML text is on, which `tomllib` does not tell."""

import re
import tomllib
from collections import Counter, deque
from collections.abc import Iterator
from typing import TypeAlias

Place: TypeAlias = tuple[str | int, ...]  # the keys and indexes that lead to a value

_TOKEN = re.compile(
    r'"""(?:\\.|[^\\])*?"{3,5}|'
    r"'''.*?'{3,5}|"
    r'"(?:\\.|[^"\\])*"|'
    r"'[^']*'|"
    r"#[^\n]*|[\n\[\]{}=,]|[^\n\[\]{}=,#\"']+",
    re.DOTALL,
)


def lines_of(text: str) -> dict[Place, int]:
    """The text must be valid TOML."""
    return _Walk(text).lines


class _Walk:
    def __init__(self, text: str) -> None:
        self.lines: dict[Place, int] = {}
        self._tokens = deque(_tokens(text + "\n"))
        self._tables_in: Counter[Place] = Counter()  # for each array of tables, so far
        table: Place = ()
        while self._tokens:
            if self._take("["):
                table = self._header()
            elif not self._take("\n"):
                self._pair(table)

    def _header(self) -> Place:
        line, is_array = self._line(), self._take("[")
        place: Place = ()
        for key in self._keys("]"):
            if place in self._tables_in:
                place += (self._tables_in[place] - 1,)
            place += (key,)
        if is_array:
            self._take("]")
            self._tables_in[place] += 1
            place += (self._tables_in[place] - 1,)
        self._note(place, line)
        return place

    def _pair(self, table: Place) -> None:
        self._value(table + self._keys("="))

    def _value(self, place: Place) -> None:
        self._note(place, self._line())
        if self._take("["):
            index = 0
            while not self._take("]"):
                if not self._take(",", "\n"):
                    self._value((*place, index))
                    index += 1
        elif self._take("{"):
            while not self._take("}"):
                if not self._take(",", "\n"):
                    self._pair(place)
        else:
            self._tokens.popleft()

    def _keys(self, end: str) -> Place:
        """The parts of a dotted key, as TOML itself unquotes them."""
        written = ""
        while not self._take(end):
            written += self._tokens.popleft()[0]
        keys: Place = ()
        nested = tomllib.loads(f"{written} = 0")
        while nested:
            [(key, nested)] = nested.items()
            keys += (key,)
        return keys

    def _note(self, place: Place, line: int) -> None:
        for length in range(1, len(place) + 1):
            self.lines.setdefault(place[:length], line)

    def _line(self) -> int:
        return self._tokens[0][1]

    def _take(self, *wanted: str) -> bool:
        return self._tokens[0][0] in wanted and bool(self._tokens.popleft())


def _tokens(text: str) -> Iterator[tuple[str, int]]:
    line = 1
    for token in _TOKEN.findall(text):
        if token.strip(" \t\r") and not token.startswith("#"):
            yield token, line
        line += token.count("\n")
