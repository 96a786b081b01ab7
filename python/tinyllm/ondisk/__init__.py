"""Work on a model in pieces that wait in files: within a memory budget, or on a cluster."""
