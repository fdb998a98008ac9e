"""The settings of the nftables back end."""

from typing import Literal

from pydantic import Field

from floodline.config.fields import Section, WholeNumber


class NftablesSettings(Section):
    """Drops or limits packets in this machine's firewall, as a host or a router. Needs CAP_NET_ADMIN."""

    kind: Literal["nftables"] = Field("nftables", description="The kind of back end.")
    syn_proxy: bool = Field(
        True,
        description="Whether it may answer SYNs for a server. The server's replies must pass this machine.",
    )
    mtu: WholeNumber = Field(
        1500, ge=1280, le=65535, description="Of the servers' links, for the SYN proxy's segment size."
    )
