"""The outline of the settings' tables, and the commented file and the reference that are written from it."""

import json
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, get_args, get_origin

from pydantic import BaseModel
from pydantic.fields import FieldInfo
from pydantic_core import to_jsonable_python

from floodline.errors import InputError
from floodline.output_files import check_output, whole_file
from floodline.setting_types import endpoint_in_words

_WIDTH = 100


@dataclass(frozen=True, slots=True)
class Table:
    path: tuple[str, ...]
    model: type[BaseModel]
    is_array: bool = False
    is_optional: bool = False  # its header alone changes the settings

    @property
    def header(self) -> str:
        return ("[[{}]]" if self.is_array else "[{}]").format(".".join(self.path))

    @property
    def fields(self) -> dict[str, FieldInfo]:
        return {field.alias or name: field for name, field in self.model.model_fields.items()}

    @property
    def values(self) -> dict[str, FieldInfo]:
        """The fields that are not tables themselves."""
        return {name: field for name, field in self.fields.items() if not any(_models_in(field.annotation))}


def tables_of(model: type[BaseModel]) -> list[Table]:
    """In the order of a file, the top first. A choice of models gives a table for each."""
    return list(_with_inner(Table((), model)))


def _with_inner(table: Table) -> Iterator[Table]:
    yield table
    for name, field in table.fields.items():
        for model, is_array in _models_in(field.annotation):
            is_optional = table.is_optional or model is not field.annotation
            yield from _with_inner(Table((*table.path, name), model, is_array, is_optional))


def _models_in(annotation: object, in_array: bool = False) -> Iterator[tuple[type[BaseModel], bool]]:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation, in_array
    for argument in get_args(annotation):
        yield from _models_in(argument, in_array or get_origin(annotation) in (tuple, list))


def write_template(model: type[BaseModel], path: Path) -> Path:
    if path.exists() or path.is_symlink():
        raise InputError(f"{path}: exists already, and was left as it is. Name another file")
    check_output(path, [])
    with whole_file(path) as draft:
        draft.chmod(0o600)  # notification URLs hold passwords
        draft.write_text(template(model), encoding="utf-8")
    return path


def template(model: type[BaseModel]) -> str:
    """A file that changes nothing as it stands. Comments start with "# ", and settings with a bare "#"."""
    blocks = []
    for table in tables_of(model):
        header = [("#" if table.is_optional else "") + table.header] if table.path else []
        blocks.append([*([""] if header else []), *_comment(_about(table)), *header])
        for name, field in table.values.items():
            default = f" Default: {_default(field)}." if field.examples and not field.is_required() else ""
            needed = " Required." if field.is_required() else ""
            comment = _comment(f"{field.description or ''}{default}{needed}")
            blocks.append([*comment, f"#{name} = {_example(field)}"])
    return "\n\n".join("\n".join(block) for block in blocks) + "\n"


def reference(model: type[BaseModel]) -> str:
    """Markdown: a heading and a table for each table of the file."""
    lines = []
    for table in tables_of(model):
        lines += [f"### `{table.header}`", "", _about(table), ""] if table.path else ["### Top level", ""]
        lines += ["| Setting | Default | Meaning | Example |", "|---|---|---|---|"]
        for name, field in table.values.items():
            example = f"`{_example(field)}`" if field.examples else ""
            meaning = (field.description or "").replace("|", r"\|")
            lines.append(f"| `{name}` | {_default(field)} | {meaning} | {example} |")
        lines.append("")
    return "\n".join(lines)


def _about(table: Table) -> str:
    return " ".join((table.model.__doc__ or "").split())


def _comment(text: str) -> list[str]:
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
