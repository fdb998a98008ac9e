"""Flow records as rows, each at the rate that its traffic had."""
