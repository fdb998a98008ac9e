"""NetFlow v5, NetFlow v9, IPFIX and sFlow v5 datagrams to flow records and packet samples."""
