"""Where rules take effect: a firewall, a BGP speaker or a switch, each behind one interface."""
