"""The tables and keys of a settings model, however it is nested."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import get_args, get_origin

from pydantic import BaseModel
from pydantic.fields import FieldInfo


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
