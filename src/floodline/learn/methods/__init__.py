"""What every method is, the registry of methods, and the parts that several share."""
