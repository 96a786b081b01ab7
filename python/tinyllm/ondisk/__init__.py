"""Work on a model in shards that wait in files: within a memory budget, or on a cluster.

The stages follow those of `arrays/`, and write the same bytes. `counting` adds up workers' runs
into a file of counts. `linking` cuts that file into shards, finds each gram's parent and suffix,
and adjusts the counts. `estimation` turns those into a `ShardedModel` of probabilities and gammas,
which `write_exact`, `write_quantized` or `write_arpa` writes as one file. Read `job` first: it has
the shards, the tasks, and the exchange by which one shard asks another.
"""
