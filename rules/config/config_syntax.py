"""A config that its reader cannot parse."""

from collections.abc import Iterator

from auditor.rule import Fault, Finding, Judgement, Location, Recording, Related, Rule, Severity, Timeline
from auditor.rule.configs import ConfigFileRead, Malformed

from ._confirm import judge
from ._faults import AT_START, conditions

_STRICT_READERS = "Lightning, Transformers, Accelerate and `json.load`"


def check(timeline: Timeline) -> Iterator[Fault]:
    for read in timeline.of(ConfigFileRead):
        if read.is_template or _is_data(read):
            continue
        if found := _refused(read) if isinstance(read.content, Malformed) else _tolerated(read):
            severity, at, message, cost = found
            chain = [Related.at(at, "the parser stops here" if isinstance(read.content, Malformed) else "is not JSON")]
            chain += [Related.at(read.named_at, "names the file")] if read.named_at else []
            chain += [Related.at(read.at, f"{read.reader} reads it here")] if read.reader else []
            yield Fault(
                at=at,
                severity=severity,
                confidence="high" if read.reader else "medium",
                message=message,
                cost=cost,
                chain=chain,
                conditions=conditions(timeline, read.guard, read),
                witnesses=[read.at] if read.reader else [],
            )


def _is_data(read: ConfigFileRead) -> bool:
    """A script that takes several formats tries one, or chooses by a flag."""
    has_more = isinstance(read.content, Malformed) and read.content.reason == "extra data"
    return "json." in read.reader and (has_more or not read.path.endswith(".json"))


def _refused(read: ConfigFileRead) -> tuple[Severity, Location, str, str] | None:
    assert isinstance(read.content, Malformed)
    deviation = read.deviation
    error = deviation.error if deviation else read.content
    message = f"This is not valid {'YAML' if read.syntax == 'yaml' else 'JSON'}: {error.reason}"
    if read.reader:
        return "error", error.at, message, f"{read.reader} raises an error {AT_START}"
    if deviation is None or deviation.kind == "broken":
        return "warning", error.at, message, f"Whatever reads it raises an error {AT_START}"
    if deviation.kind == "comments" and not deviation.has_auto:
        return None
    cost = f"{_STRICT_READERS} raise an error {AT_START} Only DeepSpeed, given the path, can open it."
    return "warning", error.at, message, cost


def _tolerated(read: ConfigFileRead) -> tuple[Severity, Location, str, str] | None:
    """DeepSpeed opens the file as Hjson, which finds a meaning in nearly anything."""
    deviation = read.deviation
    if deviation is None or deviation.kind == "comments":
        return None
    if bare := deviation.misread:
        message = f"This is not JSON, and DeepSpeed reads it as the text `{bare.value}`"
        return "warning", bare.at, message, "The setting is refused, or counts as on whatever it says."
    cost = f"DeepSpeed accepts it from 0.8.1 on. {_STRICT_READERS} raise an error."
    return "note", deviation.error.at, f"This is not valid JSON: {deviation.error.reason}", cost


def confirm(finding: Finding, recording: Recording) -> Judgement:
    return judge(finding, recording, r"^(\w*DecodeError|ScannerError|ParserError|ComposerError): ")


RULE = Rule(
    id="config-syntax",
    family="config",
    summary="A config does not parse for the program that reads it",
    explanation="""
        DeepSpeed, given a path, reads Hjson, which allows comments and forgives commas. Lightning, Transformers,
        Accelerate and `json.load` read strict JSON, so one file can work for one job and crash another. A slip that
        only DeepSpeed forgives is a note while DeepSpeed is its reader, unless it changes a value: `False,` is text,
        and text is true.
    """,
    silent="""
        Comments and trailing commas in a file that only DeepSpeed opens; templates that a script fills in first; files
        that no job uses and that do not look like a training config.
    """,
    fix="Correct the file at this line and column.",
    bad="""
        # file: ds.json
        {"train_micro_batch_size_per_gpu": "auto", "zero_optimization": {"stage": 2},}
        # file: train.py
        from transformers import AutoModelForCausalLM, Trainer, TrainingArguments

        if __name__ == "__main__":
            args = TrainingArguments("out", deepspeed="ds.json", per_device_train_batch_size=2)
            Trainer(AutoModelForCausalLM.from_pretrained("gpt2"), args).train()
    """,
    good="""
        # file: ds.json
        {"train_micro_batch_size_per_gpu": "auto", "zero_optimization": {"stage": 2}}
        # file: train.py
        from transformers import AutoModelForCausalLM, Trainer, TrainingArguments

        if __name__ == "__main__":
            args = TrainingArguments("out", deepspeed="ds.json", per_device_train_batch_size=2)
            Trainer(AutoModelForCausalLM.from_pretrained("gpt2"), args).train()
    """,
    confirmation="""
        A dry run confirms it when the parser raises.
    """,
    sources=("https://github.com/deepspeedai/DeepSpeed/blob/master/deepspeed/runtime/config.py",),
    check=check,
    confirm=confirm,
)
