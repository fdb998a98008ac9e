"""The settings of the Open vSwitch back end."""

import re
from typing import Literal, Self

from pydantic import Field, field_validator, model_validator

from floodline.config.fields import Section, WholeNumber, endpoint_in_words, parse_endpoint

_OPENFLOW_PORT = 6653


class OvsSettings(Section):
    """Drop or limit packets on an Open vSwitch bridge, with OpenFlow 1.3 flows and meters."""

    kind: Literal["ovs"] = Field("ovs", description="Chooses this back end.")
    bridge: str = Field(
        description="The bridge's name, or where it listens: unix:/PATH or tcp:ADDRESS:PORT.",
        examples=["br0"],
    )
    table: WholeNumber = Field(0, ge=0, le=253, description="The flow table that gets the rules.")
    priority: WholeNumber = Field(
        65_000,
        ge=2_001,
        le=65_535,
        description="Rules use this priority and the 2,000 below. Flows above them come first.",
    )
    next_table: WholeNumber | None = Field(
        None,
        le=253,
        description="Where packets go that a limit or an exception lets pass. "
        "Without it they go through the same table again, to the bridge's own flows.",
        examples=[1],
    )
    mark_register: WholeNumber = Field(
        9,
        ge=0,
        le=15,
        description="Without next_table, the top bit of this register marks the packets that have passed. "
        "The bridge's own flows must not use that register.",
    )
    first_meter: WholeNumber = Field(
        60_000, ge=1, le=0xFFFF0000 - 1_000, description="Limits use 1,000 meter numbers from this one on."
    )

    @field_validator("bridge")
    @classmethod
    def _is_a_bridge(cls, text: str) -> str:
        text = text.strip()
        if text.startswith("tcp:"):
            return f"tcp:{endpoint_in_words(parse_endpoint(text.removeprefix('tcp:'), _OPENFLOW_PORT))}"
        if not re.fullmatch(r"\w[\w.-]*|unix:/[^\0\n]+", text):
            raise ValueError(f"{text!r} is not a bridge's name such as br0, unix:/PATH or tcp:ADDRESS:PORT")
        return text

    @model_validator(mode="after")
    def _goes_forward(self) -> Self:
        if self.next_table is not None and self.next_table <= self.table:
            raise ValueError("next_table must be greater than table")
        return self
