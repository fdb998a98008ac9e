"""From verdicts on windows to open incidents and observations."""
