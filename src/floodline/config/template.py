"""The commented file and the reference, both written from the definitions of the settings."""

import json
import textwrap
from typing import Literal, get_args, get_origin

from pydantic import BaseModel
from pydantic.fields import FieldInfo
from pydantic_core import to_jsonable_python

from floodline.config.fields import endpoint_in_words
from floodline.config.outline import Table, tables_of

_WIDTH = 100


def template(model: type[BaseModel]) -> str:
    """A file that changes nothing as it stands. Remarks start with "# ", and settings with a bare "#"."""
    blocks = []
    for table in tables_of(model):
        header = [("#" if table.is_optional else "") + table.header] if table.path else []
        blocks.append([*([""] if header else []), *_remark(_about(table)), *header])
        for name, field in table.values.items():
            default = f" Default: {_default(field)}." if field.examples and not field.is_required() else ""
            needed = " Required." if field.is_required() else ""
            remark = _remark(f"{field.description or ''}{default}{needed}")
            blocks.append([*remark, f"#{name} = {_example(field)}"])
    return "\n\n".join("\n".join(block) for block in blocks) + "\n"


def reference(model: type[BaseModel]) -> str:
    """Markdown: a heading and a table for each table of the file."""
    lines = []
    for table in tables_of(model):
        lines += [f"### `{table.header}`", "", _about(table), ""] if table.path else ["### Top level", ""]
        lines += ["| Setting | Default | Meaning | Example |", "|---|---|---|---|"]
        for name, field in table.values.items():
            example = f"`{_example(field)}`" if field.examples else ""
            lines.append(f"| `{name}` | {_default(field)} | {field.description or ''} | {example} |")
        lines.append("")
    return "\n".join(lines)


def _about(table: Table) -> str:
    return " ".join((table.model.__doc__ or "").split())


def _remark(text: str) -> list[str]:
    return textwrap.wrap(text.strip(), _WIDTH, initial_indent="# ", subsequent_indent="# ")


def _default(field: FieldInfo) -> str:
    if field.is_required():
        return "required"
    default = field.get_default(call_default_factory=True)
    return "none" if default in (None, (), [], {}) else _as_toml(default)


def _example(field: FieldInfo) -> str:
    if field.examples:
        return _as_toml(field.examples[0])
    if field.is_required() and get_origin(field.annotation) is Literal:
        return _as_toml(get_args(field.annotation)[0])
    default = None if field.is_required() else field.get_default(call_default_factory=True)
    return _as_toml("" if default is None else default)


def _as_toml(value: object) -> str:
    match value:
        case tuple((str(host), int(port))):
            return _as_toml(endpoint_in_words((host, port)))
        case tuple() | list():
            return f"[{', '.join(map(_as_toml, value))}]"
        case dict():
            return f"{{ {', '.join(f'{_as_toml(key)} = {_as_toml(item)}' for key, item in value.items())} }}"
    return json.dumps(to_jsonable_python(value), ensure_ascii=False)
