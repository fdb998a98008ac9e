"""Zeek and Suricata logs, and flow tables, as flow records."""
