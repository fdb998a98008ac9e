"""What is wrong with a settings file, and where. No message quotes a line: it could hold a password."""

import re
import tomllib
from collections.abc import Iterator
from difflib import get_close_matches
from pathlib import Path

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from floodline.config.outline import Table, tables_of
from floodline.config.places import Place, lines_of

_MOST_FAULTS = 5
_CAUSES = {
    "missing": "is missing",
    "tuple_type": "must be a list, in square brackets",
    "model_type": "must be a table, under a header in square brackets",
    "dict_type": "must be a table, such as {{ key = value }}",
    "string_type": "must be text, in quotes",
    "int_type": "must be a whole number, without quotes",
    "bool_type": "must be true or false",
    "bool_parsing": "must be true or false",
    "float_type": "must be a number",
    "float_parsing": "must be a number",
    "greater_than_equal": "must be at least {ge:,}",
    "less_than_equal": "must be at most {le:,}",
    "value_error": "{error}",
    "union_tag_invalid": "its kind must be one of {expected_tags}",
    "union_tag_not_found": "needs a kind",
}
_SYNTAX_HINTS = {
    "Invalid value": "text goes in straight quotes, and true and false in lower case",
    "Expected newline": "an address or other text goes in quotes",
    "Unclosed array": "text goes in quotes, with a comma between items",
    "Cannot overwrite": "it is set twice",
}


def syntax_complaint(path: Path, text: str, error: tomllib.TOMLDecodeError) -> str:
    cause, _, where = str(error).rpartition(" (at ")
    lines = text.rstrip("\n").split("\n")
    number = min(int(found[1]), len(lines)) if (found := re.match(r"line (\d+)", where)) else len(lines)
    key = re.match(r"\s*([\w.-]+)\s*=", lines[number - 1])
    hint = next((f"; {hint}" for start, hint in _SYNTAX_HINTS.items() if cause.startswith(start)), "")
    if "\N{NO-BREAK SPACE}" in lines[number - 1]:  # pasted from a web page, and invisible
        hint = "; the line holds a no-break space: type a plain one"
    return f"{path}, line {number}: {f'{key[1]}: ' if key else ''}not valid TOML ({cause}){hint}"


def complaint(path: Path, text: str, model: type[BaseModel], error: ValidationError) -> str:
    lines = lines_of(text)
    found = []
    for location, cause in faults(model, error):
        place: Place = ()
        for step in location:  # pydantic adds steps of its own, such as the member of a union
            if (*place, step) in lines:
                place += (step,)
        named = (*place, location[-1]) if cause == _CAUSES["missing"] else place
        key = ".".join(step for step in named if isinstance(step, str))
        found.append((lines.get(place, 1), f"{key}: {cause}" if key else cause))
    found.sort(key=lambda fault: fault[0])
    told = [f"line {line}: {fault}" for line, fault in found[:_MOST_FAULTS]]
    if len(found) > _MOST_FAULTS:
        told.append(f"and {len(found) - _MOST_FAULTS:,} more")
    return f"{path}, {' | '.join(told)}"


def faults(model: type[BaseModel], error: ValidationError) -> Iterator[tuple[Place, str]]:
    tables = tables_of(model)
    for fault in error.errors():
        yield fault["loc"], _cause(fault, tables)


def _cause(fault: ErrorDetails, tables: list[Table]) -> str:
    if fault["type"] == "extra_forbidden":
        return f"unknown setting; {_advice(fault['loc'], tables)}"
    if fault["type"] in _CAUSES:
        return _CAUSES[fault["type"]].format(**fault.get("ctx", {}))
    return fault["msg"].replace("Input should", "must")


def _advice(location: Place, tables: list[Table]) -> str:
    """What an unknown key may have been meant as."""
    path: Place = ()
    for step in location[:-1]:
        if any(table.path == (*path, step) for table in tables):
            path += (step,)
    written = str(location[-1])
    key = written.lower().replace("-", "_")
    here = dict.fromkeys(name for table in tables if table.path == path for name in table.fields)
    homes = {name: table for table in reversed(tables) if table.path != path for name in table.fields}
    here.pop(written, None)  # it belongs to another member of a union
    close = get_close_matches(key, here, 1)
    if close and (key in here or key not in homes):
        return f"did you mean {close[0]}?"
    if close := get_close_matches(key, homes, 1, cutoff=0.8):
        home = homes[close[0]]
        return f"{close[0]} belongs {f'under {home.header}' if home.path else 'above the first header'}"
    return f"the settings here are {', '.join(here)}"
