"""A toy back end, which writes each rule to a file as a tcpdump expression."""

from typing import Literal

from pydantic import Field

from floodline.backends.backend import Backend, BackendError, BackendSettings, Installed
from floodline.rules.bpf import to_bpf
from floodline.rules.languages import BPF, InexpressibleError
from floodline.rules.rule import Action
from floodline.setting_types import RelativePath


class ToySettings(BackendSettings):
    """Writes each rule to a file, and drops nothing."""

    kind: Literal["toy"] = Field("toy", description="The kind of back end.")
    folder: RelativePath = Field(description="Where the files go.", examples=["rules"])


class Toy(Backend):
    settings_type = ToySettings
    language = BPF
    can_spare = True  # it drops nothing, so `spare` has nothing to do

    def __init__(self, settings: ToySettings) -> None:
        self._folder = settings.folder

    def check(self, action: Action) -> None:
        if action.rule.limit_pps:
            raise InexpressibleError("the toy has no rate limits")

    def install(self, action: Action) -> None:
        try:
            (self._folder / f"{action.number}.bpf").write_text(to_bpf([action.rule]))
        except OSError as error:
            raise BackendError(str(error)) from error

    def withdraw(self, number: int) -> None:
        (self._folder / f"{number}.bpf").unlink(missing_ok=True)

    def installed(self) -> dict[int, Installed]:
        return {int(file.stem): Installed(is_enforced=False) for file in self._folder.glob("*.bpf")}
