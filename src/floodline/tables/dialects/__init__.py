"""The layouts of flow tables that are known by their header."""

from floodline.tables.dialects.cic import CIC_DIALECTS
from floodline.tables.dialects.others import OTHER_DIALECTS

DIALECTS = (*CIC_DIALECTS, *OTHER_DIALECTS)  # the first that fits is taken
