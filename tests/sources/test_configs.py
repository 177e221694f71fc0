"""The config readers give what the real parsers give, with the place of every key and value."""

import json

import hjson
import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from auditor.pipeline.scanning import scan
from auditor.sources.configs import Malformed, Mapping, Scalar, mappings, parse_config, parse_yaml, plain, read_config
from auditor.sources.configs.dialects import deviation_from_json

WORDS = st.text("abc _-:,#'\"/é{[", max_size=6) | st.sampled_from(["no", "null", "012", "1_000", "~"])
SCALARS = st.none() | st.booleans() | st.integers(-999, 999) | st.sampled_from([0.5, -2.25, 1.5e-8]) | WORDS
VALUES = st.recursive(SCALARS, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(WORDS, inner, max_size=3))
CONFIGS = st.dictionaries(WORDS, VALUES, min_size=1, max_size=4)
QUICK = settings(max_examples=40, derandomize=True, deadline=None, database=None)


def text_at(text, at):
    lines = text.split("\n")[at.line - 1 : at.end_line]
    lines[-1] = lines[-1][: at.end_column - 1]
    return "\n".join(lines)[at.column - 1 :]


@QUICK
@given(CONFIGS, st.sampled_from([None, 2]))
def test_each_place_holds_the_text_of_its_value(config, indent):
    dumped = {
        "json": (json.dumps(config, indent=indent, ensure_ascii=False), json.loads),
        "hjson": (f"// note\n{json.dumps(config, indent=indent)}", json.loads),
        "yaml": (yaml.safe_dump(config, default_flow_style=indent is None, width=999), yaml.safe_load),
    }
    for syntax, (text, load) in dumped.items():
        tree = parse_config(text, "config", syntax)

        assert plain(tree) == config
        for entry in (entry for mapping in mappings(tree) for entry in mapping.entries):
            scalars = [one for one in (entry.key, entry.value) if isinstance(one, Scalar)]
            assert [load(text_at(text, one.at)) for one in scalars] == [one.value for one in scalars]


def test_hjson_needs_no_braces_quotes_or_commas():
    text = "a: 1 # note\nb : two words\nc: [1\n 2,]"
    tree = parse_config(text, "config", "hjson")

    assert plain(tree) == hjson.loads(text) == {"a": 1, "b": "two words", "c": [1, 2]}
    assert [text_at(text, entry.key.at) for entry in tree.entries] == ["a", "b", "c"]


@QUICK
@given(st.text("{}[]:,\"'a1 \n#/*&<-!%\t\0\\", max_size=14))
def test_any_text_gives_a_tree_or_a_place_in_it(text):
    for syntax in ("json", "hjson", "yaml"):
        result = parse_config(text, "config", syntax)

        assert 1 <= result.at.line <= text.count("\n") + 2
    try:
        expected = json.loads(text)
    except ValueError:
        assert isinstance(parse_config(text, "config", "json"), Malformed)
    else:
        assert plain(parse_config(text, "config", "json")) == expected


@pytest.mark.parametrize(("syntax", "text"), [("json", '{"a": 1,\n "a": 2}'), ("yaml", "a: 1\na: 2")])
def test_a_repeated_key_is_kept_and_the_last_counts(syntax, text):
    tree = parse_config(text, "config", syntax)

    assert [entry.key.at.line for entry in tree.entries] == [1, 2]
    assert plain(tree) == {"a": 2}


def test_merges_are_resolved_as_pyyaml_does():
    text = "\ufeffa: &a {x: 1, y: 1}\nb: &b {y: 2, z: 2}\nc:\n  z: 3\n  <<: [*a, *b]\nd: *a\n"
    tree = parse_config(text, "config", "yaml")

    assert plain(tree) == yaml.safe_load(text)
    assert [tree.entry("c", name).key.at.line for name in "xyz"] == [1, 1, 4]


def test_several_documents_are_one_too_many_for_a_config():
    text = "a: 1\n---\nb: 2\n"

    assert list(map(plain, parse_yaml(text, "config"))) == [{"a": 1}, {"b": 2}]
    assert parse_config(text, "config", "yaml").at.line == 3


BOMB = "trainer: &l0 [x, x]\n" + "".join(f"l{n}: &l{n} [*l{n - 1}, *l{n - 1}]\n" for n in range(1, 40))


@pytest.mark.parametrize(
    ("syntax", "text"),
    [("yaml", BOMB), ("yaml", "&a [*a]"), ("yaml", "[" * 99 + "]" * 99), ("json", "[" * 9999 + "]" * 9999)],
    ids=["aliases", "cycle", "deep-yaml", "deep-json"],
)
def test_what_would_not_end_is_refused(syntax, text):
    assert parse_config(text, "config", syntax).refused


def test_a_refused_config_is_listed_as_unread(tmp_path):
    (tmp_path / "fit.yaml").write_text(BOMB)

    [skipped] = scan([tmp_path / "fit.yaml"], root=tmp_path, jobs=1).files.skipped

    assert (skipped.path, "expands" in skipped.reason) == ("fit.yaml", True)


def test_only_deepspeeds_parser_takes_a_byte_order_mark(tmp_path):
    path = tmp_path / "ds.json"
    path.write_bytes(b'\xef\xbb\xbf{\r\n"a": 1}')

    assert isinstance(read_config(path, "ds.json"), Malformed)
    assert isinstance(tree := read_config(path, "ds.json", "hjson"), Mapping) and tree.get("a").at.line == 2


def test_bytes_that_are_not_text_are_placed(tmp_path):
    path = tmp_path / "ds.json"
    path.write_bytes(b'{\n"a": "\xff"}')

    assert (read_config(path, "ds.json").reason, read_config(path, "ds.json").at.line) == ("it is not UTF-8", 2)


@pytest.mark.parametrize(
    ("text", "kind"),
    [
        ('{"a": "//x", // note\n"b": [1,],}', "comments"),
        ('{"a": 1\n"b": 2}', "slip"),
        ('{"a": True,\n"b": 2}', "misread"),
        ('{"a": {"b": 2}', "broken"),
    ],
)
def test_how_a_file_deviates_from_json(text, kind):
    assert deviation_from_json(text, "ds.json").kind == kind
