"""The settings of the outputs."""

from pydantic import ConfigDict, Field

from floodline.config.fields import HostPort, RelativePath, Section, Words
from floodline.detection.severity import Severity


class OutputSettings(Section):
    """Where news of incidents goes. Each output is off until it is set."""

    # Notification URLs hold secrets, so neither errors nor the repr show what was given.
    model_config = ConfigDict(hide_input_in_errors=True)

    json_lines: RelativePath | None = Field(
        default=None,
        description="A file that gets one line of JSON for each start, update and end of an incident.",
        examples=["/var/log/floodline/incidents.jsonl"],
    )
    eve: RelativePath | None = Field(
        default=None,
        description="A file that gets alerts in Suricata's EVE format.",
        examples=["/var/log/floodline/eve.json"],
    )
    notify: Words = Field(
        default=(),
        max_length=32,
        repr=False,
        description="Apprise URLs to tell when an incident starts, changes or ends, and of the sensor's "
        "troubles. They hold secrets: keep this file from other users.",
        examples=[["mailtos://user:password@mail.example.com?to=noc@example.com"]],
    )
    notify_severity: Severity = Field(
        default=Severity.MAJOR,
        description='The severity from which an incident is notified: "minor", "major" or "critical".',
    )
    script: RelativePath | None = Field(
        default=None,
        description="A program to run with FastNetMon's arguments: IP incoming|outgoing PPS ban|unban.",
        examples=["/usr/local/bin/notify_about_attack.sh"],
    )
    script_severity: Severity = Field(
        default=Severity.CRITICAL,
        description="The severity from which the script is told to ban a host. A script that blackholes "
        "takes the host off the network, which does more harm than a small flood.",
    )
    script_outgoing: bool = Field(
        default=False,
        strict=True,
        description="Whether the script is also told to ban a host of yours that sends a flood.",
    )
    script_timeout: float = Field(
        default=30,
        strict=True,
        gt=0,
        le=3600,
        description="Seconds after which the script is killed, with everything that it started.",
    )
    script_stop_timeout: float = Field(
        default=60,
        strict=True,
        gt=0,
        le=3600,
        description="Seconds that a stopping sensor waits for the script to lift one more ban. Those left "
        "are lifted at the next start.",
    )
    metrics: HostPort | None = Field(
        default=None,
        description="Where to serve Prometheus metrics. A port alone means loopback.",
        examples=["127.0.0.1:9746"],
    )
