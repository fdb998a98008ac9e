"""The state folder and its SQLite database: incidents, samples, baselines, and the ledger of rules."""
