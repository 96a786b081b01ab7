"""Work on a model in shards that wait in files: within a memory budget, or on a cluster."""
