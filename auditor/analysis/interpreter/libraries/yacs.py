"""yacs: defaults that are written in Python, with a file and the words of a command merged over them."""

import ast
from functools import partial
from itertools import pairwise

from auditor.analysis.domain.choices import or_else
from auditor.analysis.domain.launch_values import value_in
from auditor.analysis.domain.values import NONE, Arguments, Const, Input, Unknown, Value
from auditor.analysis.interpreter.libraries import config_reading, native
from auditor.analysis.interpreter.libraries.configs import configured
from auditor.analysis.interpreter.libraries.configs.configured import Configured
from auditor.analysis.interpreter.python.machine import Machine
from auditor.analysis.interpreter.tracking.open_files import opened
from auditor.frameworks import config_parsers
from auditor.model.launch import Argument, Launch
from auditor.sources.launch.words import UNKNOWN


@native("yacs.config.CfgNode", "fvcore.common.config.CfgNode")
def _node(m: Machine, arguments: Arguments) -> Value:
    empty = configured.new(m, "dict", "attributes", "", None)
    return configured.converted(m, or_else(arguments.get(0, "init_dict"), empty), "attributes")


@native("fx.config_merge_from_file")
def _merge_from_file(m: Machine, arguments: Arguments) -> Value:
    config = arguments.get(0)
    assert isinstance(config, Configured)
    configured.loosen(m, config, more_keys=False)
    merged = config_reading.read(m, opened(arguments.get(1)), "yaml", config_parsers.YACS, config.flavour)
    configured.merge_into(m, config, merged)
    return NONE


@native("fx.config_merge_from_list")
def _merge_from_list(m: Machine, arguments: Arguments) -> Value:
    """The list is taken to be the rest of the command line: `MODEL.NAME resnet50`."""
    config = arguments.get(0)
    assert isinstance(config, Configured)
    configured.loosen(m, config, more_keys=False)
    for value in configured.inputs_in(config):
        # A flag that was copied in keeps its own value.
        if (given := value.input) and not given.label.startswith(("-", "$")):
            value.input = Input(given.label, given.default, partial(_under, given))
    return NONE


def _under(given: Input, launch: Launch | None) -> Value | None:
    words = [word for key, word in pairwise(launch.arguments if launch else ()) if key.text == given.label]
    return _decoded(words[-1]) if words else value_in(Unknown(input=given), launch)


def _decoded(word: Argument) -> Const | None:
    """As yacs does it: a Python literal, or else the text."""
    try:
        value = ast.literal_eval(word.text)
    except (ValueError, TypeError, SyntaxError, MemoryError, RecursionError):
        value = word.text
    is_known = UNKNOWN not in word.text and (value is None or isinstance(value, str | int | float))
    return Const(value, word.location) if is_known else None
