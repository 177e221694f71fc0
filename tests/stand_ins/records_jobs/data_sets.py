"""Asks the `datasets` library for what is not there."""

import os
from argparse import Namespace
from functools import partial

import datasets
import scenes
from datasets import ClassLabel, Features, Value, load_dataset, load_from_disk


def tokenizer(*texts):
    return {"input_ids": [[len(word) for word in " ".join(parts).split()] for parts in zip(*texts)]}


def check_columns_that_are_read_removed_and_renamed():
    raw = load_dataset("nobody/pairs", "small")
    encoded = raw.map(
        lambda batch: tokenizer(batch["first"], batch["second"]),
        batched=True,
        remove_columns=["idx", "first", "second"],
    )
    encoded = encoded.rename_column("label", "labels")
    assert sorted(encoded["train"].column_names) == ["input_ids", "labels"]
    assert encoded["train"].features["labels"].num_classes == 2
    assert set(encoded) == {"train", "validation", "test", "test_hard"} and encoded["test_hard"]
    assert not set(raw["train"]["first"]) & set(raw["validation"]["first"])
    return raw["train"][5]


def check_plain_text_and_the_cache_of_map():
    raw = load_dataset("nobody/prose", split="train")
    names = raw.column_names
    column = "body" if "body" in names else names[0]
    first, again = (raw.map(lambda batch: tokenizer(batch[column]), batched=True, remove_columns=names) for _ in "12")
    assert names == ["text"]
    assert first.cache_files and first.cache_files == again.cache_files


def check_slices():
    most, rest = (load_dataset("nobody/prose", split=part) for part in ("train[:95%]", "train[95%:]"))
    assert len(most) > 10 * len(rest) > 0
    assert not set(most["text"]) & set(rest["text"])
    assert len(load_dataset("nobody/long", split="validation").select(range(1000))) == 1000


def check_streaming():
    stream = load_dataset("nobody/crawl", split="train", streaming=True).filter(lambda row: row["language"] == "en")
    assert isinstance(stream, datasets.IterableDataset) and stream.n_shards > 1
    assert all(row["page"] for row in stream.take(3)) and len(list(stream.take(3))) == 3


def to_pixels(batch, settings):
    return {"size": [image.convert("RGB").size for image in batch[settings.picture_column]]}


def check_images():
    settings = Namespace(picture_column="shot")
    shots = load_dataset("nobody/shots", split="test")
    assert isinstance(shots.features["shot"], datasets.Image)
    assert shots.with_transform(partial(to_pixels, settings=settings))[0]["size"]


class Formatter:
    def __init__(self, columns):
        self.columns = columns

    def __call__(self, row):
        return row[self.columns["question"]], row["messages"][-1]["role"]


class Questions:
    def __init__(self, name):
        self.rows = load_dataset("json", data_files=name, split="train")
        self.format = Formatter({"question": "ask"})

    def __getitem__(self, index):
        return self.format(self.rows[index])


def check_missing_data_files():
    questions = Questions("data/questions.jsonl")
    assert questions[0][1] == "assistant" and questions.rows.column_names == ["ask", "messages"]


def check_stated_features():
    turn = {"role": Value("string"), "content": Value("string"), "tools": Value("string")}
    features = Features({"conversations": [turn], "topic": ClassLabel(num_classes=7), "year": Value("int32")})
    rows = load_dataset("json", data_files={"test": "data/*.jsonl"}, features=features)["test"]
    assert rows.features == features and set(rows["topic"]) == set(range(7))
    assert rows[0]["conversations"][0]["role"] == "user" and rows[0]["conversations"][0]["tools"] is None


def check_files_that_exist_are_used():
    both = load_dataset("json", data_files={"train": "real.jsonl", "validation": "absent.jsonl"})
    assert both["train"].to_list() == [{"line": "It is here.", "year": 1999}]
    assert both["validation"].features == both["train"].features and len(both["validation"]) > 1


def check_from_disk():
    saved = load_from_disk("prepared")["train"]
    assert len(saved[0]["input_ids"]) == len(saved[0]["labels"])
    assert load_from_disk(os.path.join("prepared_again", "test"))[0]["summary"]


def check_optional_cache_stays_missing():
    try:
        return len(load_from_disk("tokenized"))
    except FileNotFoundError:
        return "missing"


class DPOTrainer:
    def __init__(self, train_dataset):
        self.columns = train_dataset.column_names


def check_columns_that_a_trainer_takes():
    preferences = load_dataset("nobody/preferences", split="test")
    assert DPOTrainer(train_dataset=preferences).columns == ["prompt", "chosen", "rejected"]


def check_cached_data_set_is_used():
    return load_dataset("somebody/cached", split="train", cache_dir="cache").to_list()


scenes.run(globals())
