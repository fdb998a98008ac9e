"""From tables to labelled examples, and the ways to split them."""
