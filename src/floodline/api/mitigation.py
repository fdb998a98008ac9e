"""The settings file, the enforcer and its ledger."""

from floodline.config.init import init as init
from floodline.enforcer.commands import ledger as ledger
from floodline.enforcer.service import enforce as enforce
