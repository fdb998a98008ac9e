"""Captures, flow exports and logs: detecting, assessing, measuring and simulating."""

from floodline.assessment.run import assess as assess
from floodline.offline.detect import detect as detect
from floodline.offline.flows import flows as flows
from floodline.offline.simulate import simulate as simulate
from floodline.offline.windows import windows as windows
