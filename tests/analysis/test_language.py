"""The interpreter against Python itself: a snippet's result must be among the values that the scan allows for."""

from textwrap import dedent

import pytest

# The snippet decides `device`. Only "cuda" lands on GPU 0, so the finding shows what the scan made of it.
JOB = """
import os, torch
torch.ones(1).to(device)
torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
torch.distributed.init_process_group("nccl")
"""

SNIPPETS = {
    "__setattr__ called by name": """
        class Options:
            def __init__(self):
                self.first = self.second = self.third = "other"
                self.__setattr__("first", WANTED)
                super().__setattr__("second", self.first)
                object.__setattr__(self, "third", self.second)
        device = Options().third
    """,
    "closure": """
        def outer():
            kind = "other"
            def inner():
                nonlocal kind
                kind = WANTED
            inner()
            return kind
        device = outer()
    """,
    "global": """
        device = "other"
        def choose():
            global device
            device = WANTED
        choose()
    """,
    "diamond inheritance": """
        class A:
            def kind(self): return "other"
        class B(A):
            def kind(self): return super().kind()
        class C(A):
            def kind(self): return WANTED
        class D(B, C): pass
        device = D().kind()
    """,
    "property, classmethod and staticmethod": """
        class Config:
            @staticmethod
            def name(): return WANTED
            @classmethod
            def make(cls): return cls()
            @property
            def device(self): return self.name()
        device = Config.make().device
    """,
    "dataclass": """
        from dataclasses import dataclass, field
        @dataclass
        class Base:
            steps: int = 1
            devices: list = field(default_factory=lambda: ["other"])
        @dataclass
        class Config(Base):
            extra: str = "other"
            def __post_init__(self): self.devices.append(self.extra)
        device = Config(2, extra=WANTED).devices[-1]
    """,
    "unpacking": """
        first, *rest, (device, last) = 1, 2, 3, (WANTED, "other")
    """,
    "star arguments": """
        def pick(a, b="other", *more, key="other", **rest): return rest.get("kind", key)
        device = pick(*[1, 2, 3], **{"kind": WANTED})
    """,
    "dict methods": """
        options = {"device": "other"} | {"spare": WANTED}
        options.setdefault("device", "another")
        options.update(device=options.pop("spare"))
        device = options["device"] if "spare" not in options else "other"
    """,
    "comprehension": """
        device = {name: kind for name, kind in [("a", "other"), ("b", WANTED)] if name != "a"}["b"]
    """,
    "break and else": """
        for device in ("other", WANTED, "another"):
            if device != "other":
                break
        else:
            device = "other"
    """,
    "match and walrus": """
        match (mode := "fast"):
            case "slow" | "slower": device = "other"
            case "fast": device = WANTED
            case _: device = "other"
    """,
    "short circuit": """
        device = None or (0 and "other") or WANTED or "other"
    """,
    "finally": """
        def choose():
            try:
                return state
            finally:
                state["device"] = WANTED
        state = {"device": "other"}
        device = choose()["device"]
    """,
    "context manager with an early return": """
        from contextlib import contextmanager
        @contextmanager
        def using(kind):
            yield kind
            state["device"] = kind
        def choose():
            with using(WANTED):
                return
            state["device"] = "other"
        state = {"device": "other"}
        choose()
        device = state["device"]
    """,
    "decorator with arguments and a registry": """
        table = {}
        def register(name):
            def add(function):
                table[name] = function
                return function
            return add
        @register("a")
        def first(): return "other"
        @register("b")
        def second(): return WANTED
        device = table["b"]()
    """,
    "partial and getattr": """
        import functools, types
        def read(owner, name): return getattr(owner, name, "other")
        device = functools.partial(read, types.SimpleNamespace(kind=WANTED))("kind")
    """,
    "generator and recursion": """
        def flatten(value):
            if isinstance(value, list):
                for item in value:
                    yield from flatten(item)
            else:
                yield value
        device = list(flatten(["other", WANTED]))[1]
    """,
}


@pytest.mark.parametrize("wanted", ["cuda", "cpu"])
@pytest.mark.parametrize("name", SNIPPETS)
def test_the_scan_agrees_with_python(scanned, name, wanted):
    other = "cpu" if wanted == "cuda" else "cuda"
    snippet = dedent(SNIPPETS[name]).replace("WANTED", repr(wanted)).replace('"other"', repr(other))
    really = {}
    exec(snippet, really)
    assert really["device"] == wanted

    audit = scanned(snippet + JOB)

    assert not audit.files.skipped
    assert len(audit.findings) == (wanted == "cuda")


def test_a_callback_may_copy_a_module_that_holds_its_trainer(scanned):
    audit = scanned("""
        import copy
        import lightning

        class Averaging(lightning.Callback):
            def setup(self, trainer, module, stage):
                self.average = copy.deepcopy(module)
    """)
    assert (audit.files.scanned, audit.files.skipped) == (1, [])


def test_a_class_as_a_key_is_not_spelled_out_with_all_that_it_refers_to(scanned):
    """Each class refers to the one before it twice, so that would double at every step."""
    classes = "".join(f"class Kind{n}:\n    one = other = Kind{n - 1}\n" for n in range(1, 40))
    audit = scanned(
        f"import unseen\nclass Kind0: pass\n{classes}table = dict(unseen.table)\nprint(table.get(Kind39))\n"
    )
    assert (audit.files.scanned, audit.files.skipped, len(audit.jobs)) == (1, [], 1)
