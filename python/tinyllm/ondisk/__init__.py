"""Work on a model in shards that wait in files: within a memory budget, or on a cluster.

The stages follow those of `arrays/`, and write the same bytes. `cluster_counting` adds up runs
into a file of counts. `linking` cuts that file into shards, finds each gram's parent and suffix,
and adjusts the counts. `estimation` turns those into a `ShardedModel` of probabilities and gammas,
which one of the four `write_` modules writes as one file. Read `job` first: it has
the shards, the tasks, and the exchange by which one shard asks another.
"""
