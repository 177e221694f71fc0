import pytest

from auditor.dryrun.plan import Request
from auditor.model.errors import UsageError
from auditor.probe.sample_text import Field, parse_sample
from tests.virtual.harness import Checked, checks_in


def test_the_grammar():
    assert parse_sample("float32[3, 32,32] ,int64 < 10") == [
        Field(None, "float32", (3, 32, 32), None),
        Field(None, "int64", (), 10),
    ]
    assert parse_sample("image=uint8[8], the caption = str, mask=int64[4]") == [
        Field("image", "uint8", (8,), 256),
        Field("the caption", "str", (), None),
        Field("mask", "int64", (4,), 2),
    ]


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("", "a field is empty"),
        ("float32,", "a field is empty"),
        ("float[3]", "there is no type `float`"),
        ("float32(3)", "is not a field"),
        ("float32[3,-1]", "a size .* not `-1`"),
        ("float32<10", "only an integer"),
        ("int64<0", "the bound .* above 0"),
        ("uint8<300", "at most 256"),
        ("str[2]", "has a shape"),
        ("a=float32, int64", "name every field"),
        ("a=float32, a=int64", "two fields are named `a`"),
    ],
)
def test_a_bad_text_is_a_usage_error(text, complaint):
    with pytest.raises(UsageError, match=f"--sample.*{complaint}"):
        Request(sample=text)


@pytest.fixture(scope="module")
def checked(tmp_path_factory):
    sample = "image=float32[3,4], label=int64<10"
    return Checked(tmp_path_factory.mktemp("sample"), "stated_samples.py", sample=sample, devices=1)


@pytest.mark.parametrize("check", checks_in("stated_samples.py"))
def test_check(checked, check):
    checked.assert_passed(check)


def test_only_those_without_data_are_named(checked):
    names = {each.name for each in checked.audit.run.stand_ins}
    assert names == {"Cropped", "Scans", "Globbed", "Stream", "data/x.npy", "data/y.npy"}
