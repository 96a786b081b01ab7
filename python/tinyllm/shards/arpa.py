"""Write a model in pieces as ARPA. On a cluster, the workers make the lines."""

from __future__ import annotations

import pickle
import shutil
from contextlib import nullcontext
from functools import partial
from typing import Any

import numpy as np

from tinyllm.files.compression import compressor
from tinyllm.files.errors import StrPath
from tinyllm.files.outputs import is_stream, replacement, writing
from tinyllm.formats.arpa.writer import Longer, opening, write_arpa
from tinyllm.parallel import spans
from tinyllm.shards.estimation import StoredModel
from tinyllm.shards.pieces import Files, Job

PARTS_FOR_A_TASK = 64


def export(
    path: str, model: StoredModel, names: list[str] | None, note: dict[str, Any] | None, job: Job
) -> None:
    if job.executor is None:
        return write_arpa(path, model, names, note)
    texts, longer = job.files("text", np.uint8), Longer(model, names)
    with writing(texts.path(0), durable=False) as file:
        file.writelines(compressor(path)(make()) for make in opening(model, names, note))
    plan = job.folder / "plan"  # it has every word, so each task reads it instead of being sent it
    with writing(plan, durable=False) as file:
        pickle.dump(longer, file)
    shares = spans(0, len(longer.parts()), PARTS_FOR_A_TASK)
    job.map(partial(_make, plan, path, texts), range(1, len(shares) + 1), shares)
    with nullcontext(path) if is_stream(path) else replacement(path) as place:
        join = partial(_join, texts, len(shares) + 1, place)
        return join() if is_stream(path) else job.run(join)  # a stream is this process's own


def _make(plan: StrPath, name: str, texts: Files, i: int, share: slice) -> None:
    with open(plan, "rb") as source, writing(texts.path(i), durable=False) as file:
        file.writelines(compressor(name)(make()) for make in pickle.load(source).parts()[share])


def _join(texts: Files, count: int, place: StrPath) -> None:
    with writing(place) as file:
        for i in range(count):
            with open(texts.path(i), "rb") as part:
                shutil.copyfileobj(part, file, 1 << 20)
