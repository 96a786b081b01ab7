"""Divide a corpus's documents into the kept and the rejected, whatever it is that judges them.

Each input is judged once, into a temporary file. The outputs are put together afterwards, because a
verdict may depend on all the other documents, and so may the columns of a Parquet file.
"""

import os
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from tinyllm.files import delimited, parquet
from tinyllm.files.errors import StrPath
from tinyllm.files.file_kinds import names_records
from tinyllm.files.inputs import File
from tinyllm.files.outputs import (
    created_folder,
    is_stream,
    replacement,
    scratch_folder,
    scratch_parent,
)
from tinyllm.formats.guards import check_outputs
from tinyllm.text.corpus import Corpus
from tinyllm.text.filter.gained import Gained
from tinyllm.text.filter.outputs import JudgedInput, Output, assemble, destinations, is_folder

MapTasks = Callable[..., Iterable[Any]]  # `map`, or that of an executor


def takes_records(out: StrPath, files: Sequence[File]) -> bool:
    """Whether plain lines must become records to go to `out`: by its name, or to join others."""
    is_named_so = not is_folder(os.fspath(out)) and names_records(os.fspath(out))
    is_table = delimited.is_named(os.fspath(out))  # which lines read as plain text still are
    return (is_named_so and not is_table) or any(file.fields for file in files)


class Side:
    """The outputs of the kept documents, or of the rejected. `out` is None to write none.

    `as_json` says that plain lines are written as records, and `gained` what records gain.
    """

    def __init__(self, corpus: Corpus, out: StrPath | None, as_json: bool, gained: Gained) -> None:
        self.as_json, self.gained = as_json, gained
        self.out = None if out is None else os.fspath(out)
        self.names = [] if self.out is None else destinations(self.out, corpus, as_json)

    def check_columns(self, files: Sequence[File]) -> None:
        """Refuse, before the work, columns that clash, repeat or cannot share an output."""
        sharing = defaultdict(list)
        for file, name in zip(files, self.names):
            if clashes := set(self.gained.types) & set(file.columns):
                raise ValueError(
                    f"{file.path} already has the column {min(clashes)!r}; {self.gained.way_out}"
                )
            for column, times in Counter(file.columns).items():
                if times > 1:
                    raise ValueError(
                        f"{file.path} has more than one column named {column!r}; rename all but one"
                    )
            if delimited.is_named(name) and self.as_json and not file.table:
                raise ValueError(f"{name}: only CSV or TSV is written as such; name it .jsonl")
            if file.schema is not None and parquet.is_named(name):
                sharing[name].append(file.schema)
        for schemas in sharing.values():
            parquet.joint_schema(schemas)


class Division:
    """The files of one run. `inputs` are to be filled with judged batches before `write`."""

    def __init__(
        self, kept: Side, rejected: Side, inputs: list[JudgedInput], paths: Mapping[str, StrPath]
    ) -> None:
        self.inputs = inputs
        self._kept, self._rejected, self._paths = kept, rejected, paths

    def write(self, cutoffs: Sequence[float] | None = None, map_tasks: MapTasks = map) -> None:
        """Write every output. With `cutoffs`, kept documents are labelled by their ranks."""
        outputs = [*self._outputs(self._kept, cutoffs), *self._outputs(self._rejected, None)]
        list(map_tasks(assemble, [output for output in outputs if not is_stream(output.name)]))
        for output in outputs:
            if is_stream(output.name):  # it is this process's own, so no worker can write to it
                assemble(output)

    def _outputs(self, side: Side, cutoffs: Sequence[float] | None) -> list[Output]:
        """Group the inputs by the name of their output."""
        found = {
            name: Output(name, self._paths[name], side is self._kept, side.gained, cutoffs, [])
            for name in side.names
        }
        for name, judged in zip(side.names, self.inputs):
            found[name].inputs.append(judged)
        return list(found.values())


@contextmanager
def dividing(
    corpus: Corpus, kept: Side, rejected: Side, sources: Sequence[StrPath], *, shared: bool = False
) -> Iterator[Division]:
    """Check the outputs, and yield their `Division`. They replace old files if the block succeeds.

    `sources` are the files that the judge is made from. `shared` says that workers do the writing.
    """
    names = kept.names + rejected.names
    check_outputs(names, [*sources, *corpus.paths], documents=True)
    _refuse_sharing(kept.names, rejected.names)
    for side in kept, rejected:
        side.check_columns(corpus.files)
    with ExitStack() as stack:
        for folder in _folders(kept) + _folders(rejected):
            stack.enter_context(created_folder(folder))
        # The kept documents come first here, so that they are the last to be renamed.
        paths = {
            name: name if is_stream(name) else stack.enter_context(replacement(name, shared=shared))
            for name in dict.fromkeys(names)
        }
        beside = scratch_parent(names[0], shared)
        scratch = stack.enter_context(scratch_folder(beside, kept.out or "", shared=shared))
        inputs = [
            JudgedInput(scratch / str(i), file.schema, file.table, (*file.fields, "text")[0])
            for i, file in enumerate(corpus.files)
        ]
        yield Division(kept, rejected, inputs, paths)


def checked_corpus(corpus: Corpus) -> Corpus:
    if not isinstance(corpus, Corpus) or not corpus.files:
        raise ValueError(f"expected Corpus(path, ...), but found {corpus!r:.60}")
    return corpus


def refuse_all_malformed(corpus: Corpus, verdicts: Counter[str]) -> None:
    if verdicts["malformed"] == verdicts.total() > 0:
        fields = " and ".join(map(repr, max(file.fields for file in corpus.files)))
        raise ValueError(f"no record has a string in {fields}: `field=` names their text")


def _folders(side: Side) -> list[Path]:
    """The folders that a side's outputs lie in, outer ones first, if it has one for each input."""
    if side.out is None or not is_folder(side.out):
        return []
    top = Path(side.out)
    return sorted({top / x for name in side.names for x in Path(name).relative_to(top).parents})


def _refuse_sharing(kept: list[str], rejected: list[str]) -> None:
    """Refuse to write kept and rejected documents to the same file, other than /dev/null."""

    def real_paths(names: list[str]) -> set[str]:
        return {os.path.realpath("/dev/stdout" if name == "-" else name) for name in names}

    if shared := (real_paths(kept) & real_paths(rejected)) - {os.devnull}:
        raise ValueError(f"{min(shared)} cannot hold both the kept and the rejected documents")
