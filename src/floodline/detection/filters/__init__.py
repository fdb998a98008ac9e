"""The search for rules that match an attack and spare the rest."""
