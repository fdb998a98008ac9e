"""Captures, flow exports and flow logs, decoded into one kind of record. Nothing here measures or judges."""
