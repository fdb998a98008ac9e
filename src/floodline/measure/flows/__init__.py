"""The flow meter: two-way flows, and the features of `flow_schema` for each."""
