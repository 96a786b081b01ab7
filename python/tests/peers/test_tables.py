"""Other packages' tables are refused as texts, and their columns are taken."""

import datasets
import pandas
import pyarrow as pa
import pytest

from tinyllm.text import TextLM
from tinyllm.text.phrases.index import PhraseIndex

COLUMNS = {"id": [1, 2], "text": ["a b", "a"]}


@pytest.mark.parametrize(
    "make", [pandas.DataFrame, pa.table, pa.record_batch, datasets.Dataset.from_dict]
)
def test_a_table_is_refused(make):
    for call in (
        lambda texts: TextLM.train(texts, 2),
        lambda texts: PhraseIndex.build(texts, "index"),
        TextLM.train(["a"], 1).perplexities,
    ):
        with pytest.raises(ValueError, match=r"a table .*'id', 'text'.*Corpus\(path\)"):
            call(make(COLUMNS))


def test_the_splits_of_a_dataset_are_refused():
    train = datasets.Dataset.from_dict(COLUMNS)
    with pytest.raises(ValueError, match=r"a table .*'train', 'test'"):
        TextLM.train(datasets.DatasetDict(train=train, test=train.select([0])), 2)


@pytest.mark.parametrize("make", [pandas.DataFrame, datasets.Dataset.from_dict])
def test_a_column_is_texts(make):
    assert TextLM.train(make(COLUMNS)["text"], 2).count("a") == 2
