"""What machines cost: a ledger, its daily sums, and reports."""
