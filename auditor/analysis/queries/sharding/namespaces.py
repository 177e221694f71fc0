"""Whether a script's parsed options stay in its own file, so that no other file can read them."""

from auditor.sources.python import ir
from auditor.sources.python.walking import last_name, walk

_PARSES = ("parse_args", "parse_known_args", "parse_json_file", "parse_yaml_file")


def keeps_its_options(script: ir.Module) -> bool:
    """Each variable that holds them is only read by attribute, printed, or given to a function of the script."""
    nodes = list(walk(script.body))
    parses = [node for node in nodes if _is_parse(node)]
    stores = [node for node in nodes if isinstance(node, ir.Assign) and any(map(_is_parse, walk([node.value])))]
    targets = [one for store in stores for one in walk(store.targets)]
    if not parses or len(stores) < len(parses) or any(isinstance(one, ir.Attribute) for one in targets):
        return False
    holders = {one.name for one in targets if isinstance(one, ir.Name)}
    functions = {node.name: node for node in script.body if isinstance(node, ir.FunctionDef)}
    calls = [node for node in nodes if isinstance(node, ir.Call) and isinstance(node.callee, ir.Name)]
    harmless = {id(one) for one in targets}
    harmless |= {id(node.value) for node in nodes if isinstance(node, ir.Attribute) and node.name != "__dict__"}
    harmless |= {id(one.value) for call in calls if last_name(call.callee) == "print" for one in call.arguments}
    handed = [
        pair for call in calls if (called := functions.get(last_name(call.callee))) for pair in _pairs(call, called)
    ]
    harmless |= {id(given) for given, _ in handed}
    while more := {parameter for given, parameter in handed if given.name in holders} - holders:
        holders |= more
    return all(id(node) in harmless for node in nodes if isinstance(node, ir.Name) and node.name in holders)


def _is_parse(node: ir.Node) -> bool:
    return isinstance(node, ir.Call) and isinstance(node.callee, ir.Attribute) and node.callee.name.startswith(_PARSES)


def _pairs(call: ir.Call, function: ir.FunctionDef) -> list[tuple[ir.Name, str]]:
    """Each variable that the call passes, with the parameter that gets it."""
    names = [parameter.name for parameter in function.parameters]
    found = []
    for index, argument in enumerate(call.arguments):
        parameter = argument.keyword or (names[index] if index < len(names) else None)
        if isinstance(argument.value, ir.Name) and not argument.star and parameter and parameter in names:
            found.append((argument.value, parameter))
    return found
