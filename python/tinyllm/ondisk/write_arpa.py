"""Write a model in shards as ARPA. On a cluster, the workers make the lines."""

from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from tinyllm.files.compression import compressor
from tinyllm.files.outputs import writing
from tinyllm.formats.arpa.writer import Longer, Portion, opening, write_arpa
from tinyllm.ondisk.estimation import ShardedModel
from tinyllm.ondisk.job import Files, Job, load, save
from tinyllm.parallel import spans

PORTIONS_FOR_A_TASK = 16


def export(
    path: str, model: ShardedModel, names: list[str] | None, note: dict[str, Any] | None, job: Job
) -> None:
    """Write the ARPA file. Each task makes and compresses some portions, which are then joined."""
    if job.executor is None:
        return write_arpa(path, model, names, note)
    longer, plan = Longer(model, names), job.folder / "plan"
    save(plan, longer)
    shares = spans(0, len(longer.portions()), PORTIONS_FOR_A_TASK)
    texts = job.files("text", np.uint8)
    with writing(path) as file:
        made = job.results(partial(_make, plan, path, texts), range(len(shares)), shares)
        file.writelines(compressor(path)(make()) for make in opening(model, names, note))
        file.writelines(texts.drained(made))


def _make(plan: Path, name: str, texts: Files, i: int, share: slice) -> int:
    """Write a share of the portions to file i, compressed as the output's `name` asks."""
    with writing(texts.path(i), durable=False) as file:
        file.writelines(compressor(name)(make()) for make in _portions(plan)[share])
    return i


@lru_cache(maxsize=1)
def _portions(plan: Path) -> list[Portion]:
    """The portions of a saved plan, which a worker reads only once because it has every word.

    The path is a safe key for the cache, since no two jobs share a folder.
    """
    longer: Longer = load(plan)
    return longer.portions()
