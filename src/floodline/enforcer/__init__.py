"""From incidents to rules in effect: the policy proposes, the guards decide, the enforcer acts."""
