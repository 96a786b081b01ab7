"""Ways to make one model's tables from others: mixing, tuning, pruning and quantizing."""
