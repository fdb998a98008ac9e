"""The operator's console and its API, served by a process beside the sensor."""
