"""Reads files that are not there, in the ways that projects do."""

import csv
import gzip
import json
import os
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
import pyarrow.parquet as pq
import scenes
from PIL import Image

TEMPLATES = {"long": "{task} Given {hint}:", "short": "{task}:"}
MOODS = {"calm": 0, "cross": 1, "glad": 2}


def read_json(name):
    with open(name) as file:
        return json.load(file)


def check_keys_of_a_template_and_a_helper():
    records = read_json("tasks.json")
    prompts = [TEMPLATES["long"].format_map(record) + record["reply"] for record in records]
    assert set(records[0]) == {"task", "hint", "reply"}
    assert len(set(prompts)) == len(prompts) >= 1000
    assert len({len(prompt) for prompt in prompts}) > 50
    return prompts[:3]


class Chats:
    def __init__(self, name):
        self.rows = []
        for line in open(name):
            self.rows.append(json.loads(line))

    def __getitem__(self, index):
        row = self.rows[index]
        assert not row.get("tools")
        return [(turn["from"], turn["value"]) for turn in row["exchange"]]


def check_keys_that_a_class_reads_later():
    train, held_out = Chats("chats/train.jsonl"), Chats("chats/val.jsonl")
    assert [speaker for speaker, _ in train[0][:2]] == ["human", "gpt"]
    assert len(held_out.rows) < len(train.rows)
    assert not any(row in train.rows for row in held_out.rows)


@dataclass
class Module:
    source: Path

    def __post_init__(self):
        if not self.source.exists():
            raise FileNotFoundError(self.source)

    def setup(self, stage):
        self.pairs = [(row["left"], float(row["closeness"])) for row in read_json(self.source)]


def check_file_that_is_first_only_looked_for():
    module = Module(Path("pairs.json"))
    module.setup("fit")
    assert type(module.pairs[0][0]) is str and len(set(module.pairs)) > 1000


class Captions:
    def __init__(self, name, picture_key, words_key, sep):
        frame = pd.read_csv(name, sep=sep)
        self.pictures, self.words = frame[picture_key], frame[words_key]

    def __getitem__(self, index):
        return Image.open(str(self.pictures.iloc[index])), self.words.iloc[index]


def check_columns_that_are_named_by_arguments():
    picture, words = Captions("/no/such/folder/pairs.csv", "where", "what", "\t")[3]
    assert picture.mode == "RGB" and " " in words


def check_columns_by_position():
    frame = pd.read_csv("labelled.csv", header=None)
    picture, label = Image.open(os.path.join("photos", frame.iloc[0, 0])), int(frame.iloc[0, 1])
    assert picture.mode == "RGB" and label in (0, 1)


def check_values_that_are_looked_up():
    frame = pd.read_csv("moods.csv")
    frame = frame[frame.split == "train"]
    assert set(frame["mood"].map(MOODS)) == {0, 1, 2}


def check_numeric_table():
    frame = pd.read_csv("sensors.csv")
    values = frame.drop(columns=["target"]).values
    assert values.dtype == float and values.shape[1] > 1


def check_csv_module():
    with open("votes.tsv") as file:
        rows = csv.reader(file, delimiter="\t")
        next(rows)
        votes = [(row[0], int(row[2])) for row in rows]
    named = [int(row["stars"]) for row in csv.DictReader(open("reviews.csv"))]
    assert len(votes) == len(named) and set(named) == {0, 1}


def check_list_of_paths_with_labels():
    samples = []
    for line in Path("lists/train.txt").read_text().splitlines():
        path, label = line.strip().split()
        samples.append((path, int(label)))
    assert Image.open(samples[0][0]).mode == "RGB" and {label for _, label in samples} == {0, 1}


def check_plain_text():
    text = open("novel.txt").read()
    assert len(text) > 100_000 and len(set(text.split())) > 30


def check_sections():
    notes = read_json("notes.json")
    names = {image["id"]: image["file_name"] for image in notes["images"]}
    assert all(names[note["id"]].endswith(".jpg") and note["caption"] for note in notes["annotations"])


def check_parquet_and_gzip():
    assert pq.read_table("shard.parquet").column("body")[0].as_py().endswith(".")
    assert pd.read_parquet("other.parquet")["score"].dtype == float
    with gzip.open("crawl.json.gz", "rt") as file:
        assert all(json.loads(line)["page"] for line in file)


def check_settings_stay_missing():
    return read_json("data/train.json")["learning_rate"]


def check_spread_settings_stay_missing():
    return dict(**read_json("model.json"))


def check_vocabulary_stays_missing():
    return open("vocab.txt").readlines()


def check_optional_file_stays_missing():
    try:
        return [row["text"] for row in read_json("extra_data.json")]
    except FileNotFoundError:
        return "missing"


scenes.run(globals())
