"""Make small tables: the same grams, packed, with their values rounded."""

import numpy as np

from tinyllm.arrays.packed_trie import PackedOrder, PackedTrie
from tinyllm.arrays.rounding import Rounded, rounded
from tinyllm.arrays.tables import Tables, Values, reporting_damage
from tinyllm.arrays.trie import ABSENT, ROOT
from tinyllm.common.array_types import Ints


def quantized(tables: Tables, bits: int) -> Tables:
    """The same grams in a packed trie, with each value above order 1 rounded to so many bits."""
    with reporting_damage(tables):
        return _quantized(tables, bits)


def _quantized(tables: Tables, bits: int) -> Tables:
    trie = tables.listed_trie()
    starts, orders = trie.starts, []
    # Packing reorders the nodes: `old_nodes[k][node]` is the number that a node had before.
    old_nodes: list[Ints] = [np.array([ABSENT, ROOT], np.int32)]
    for k in range(1, tables.order + 1):
        new_parent = np.empty(len(old_nodes[-1]), np.int32)
        new_parent[old_nodes[-1]] = np.arange(len(new_parent))
        parents, tokens = trie.links(k, slice(1, starts[k + 1] - starts[k]))
        packed, ranking = PackedOrder.of(
            new_parent.take(parents), tokens, len(new_parent), tables.vocab_size
        )
        orders.append(packed)
        old_nodes.append(np.append(ABSENT, ranking + 1).astype(np.int32))
    probs = _moved_and_rounded(tables.probs, old_nodes, starts, bits)
    gammas = _moved_and_rounded(tables.gammas, old_nodes[:-1], starts[:-1], bits)
    packed_trie = PackedTrie(tables.vocab_size, orders, trie.has_suffixes)
    return Tables(packed_trie, probs, gammas, tables.estimated)


def _moved_and_rounded(
    values: Values, old_nodes: list[Ints], starts: list[int], bits: int
) -> Rounded:
    """The values in the order of the packed nodes, rounded."""
    orders = (values.take(nodes + start) for nodes, start in zip(old_nodes, starts))
    result = rounded(orders, starts, bits)
    if isinstance(values, Rounded):  # the errors of two roundings add up
        result.errors = [new + old for new, old in zip(result.errors, values.errors)]
    return result
