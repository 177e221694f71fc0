"""Changes to a script that keep its behaviour. Each takes a tree and a source of chance, and may add a module."""

import ast
import builtins

_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef, ast.Lambda)
_BOUND_TO_THEIR_PLACE = (ast.Yield, ast.YieldFrom, ast.Await, ast.NamedExpr, ast.Lambda)


def rename(tree, chance, shared=()):
    """Variables, functions and classes. Parameters and members are an interface, so they keep their names."""
    nodes = list(ast.walk(tree))
    kept = {*shared, *dir(builtins), *(node.arg for node in nodes if isinstance(node, ast.arg))}
    kept |= {_imported_name(node) for node in nodes if isinstance(node, ast.alias)}
    kept |= {name for node in nodes if isinstance(node, ast.ClassDef) for name in _bound_in(node.body)}
    kept |= {node.name for node in nodes if isinstance(node, ast.ExceptHandler | ast.MatchAs)}
    # A name in a string may be looked up.
    kept |= {part for node in nodes if _is_text(node) for part in node.value.split(".")}
    bound = {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}
    bound |= {node.name for node in nodes if isinstance(node, ast.FunctionDef | ast.ClassDef)}
    names = sorted(name for name in bound - kept if not name.startswith("__"))
    new = {name: f"x{number}" for name, number in zip(names, chance.sample(range(10_000), len(names)), strict=True)}
    for node in nodes:
        if isinstance(node, ast.Name):
            node.id = new.get(node.id, node.id)
        elif isinstance(node, ast.FunctionDef | ast.ClassDef):
            node.name = new.get(node.name, node.name)
        elif isinstance(node, ast.Global | ast.Nonlocal):
            node.names = [new.get(name, name) for name in node.names]


def alias_imports(tree, chance):
    """`import a as m`, and for `from a import b` either `from a import b as m` or `import a as m` with `m.b`."""
    rebound = {node.id for node in ast.walk(tree) if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load)}
    rebound |= {node.arg for node in ast.walk(tree) if isinstance(node, ast.arg)}
    spelled, body = {}, []
    for statement in tree.body:
        if not isinstance(statement, ast.Import | ast.ImportFrom) or getattr(statement, "module", "") == "__future__":
            body.append(statement)
            continue
        body.append(statement)
        for alias in statement.names:
            name, new = _imported_name(alias), f"m{chance.randrange(10**6)}"
            if name in rebound or name == "*":
                continue
            if isinstance(statement, ast.Import):
                text, spelled[name] = f"import {alias.name if alias.asname else name} as {new}", new
            elif statement.level or chance.random() < 0.5:
                text, spelled[name] = (
                    f"from {'.' * statement.level}{statement.module or ''} import {alias.name} as {new}",
                    new,
                )
            else:
                text, spelled[name] = f"import {statement.module} as {new}", f"{new}.{alias.name}"
            body += ast.parse(text).body

    class Respell(ast.NodeTransformer):
        def visit_Name(self, node):
            return ast.parse(spelled[node.id], mode="eval").body if node.id in spelled else node

    tree.body = [Respell().visit(statement) for statement in body]


def extract_helpers(tree, chance):
    """About half of the simple statements each become a call of a new function."""
    helpers = []

    def visit(node, local_names):
        if isinstance(node, ast.FunctionDef):
            parameters = {arg.arg for arg in ast.walk(node.args) if isinstance(arg, ast.arg)}
            local_names = local_names | parameters | _bound_in(node.body)
        for field in ("body", "orelse", "finalbody", "handlers"):
            block = getattr(node, field, [])
            for index, statement in enumerate(block):
                if not _can_move(statement) or isinstance(node, ast.ClassDef):
                    visit(statement, local_names)
                elif chance.random() < 0.5:
                    block[index] = _as_call(statement, local_names, helpers)

    visit(tree, _bound_in([one for one in tree.body if not isinstance(one, ast.Import | ast.ImportFrom)]))
    start = sum(1 for _ in _leading_imports(tree))
    tree.body[start:start] = helpers


def move_to_another_module(tree, chance):
    """Every function and class that needs nothing of the script but its imports and each other."""
    imports = list(_leading_imports(tree))
    moving = [one for one in tree.body if isinstance(one, ast.FunctionDef | ast.ClassDef) and chance.random() < 0.9]
    while True:
        staying = _bound_in([one for one in tree.body if one not in moving and one not in imports])
        free = [one for one in moving if not _needs(one, staying)]
        if free == moving:
            break
        moving = free
    if not moving:
        return None
    module = f"moved{chance.randrange(10**6)}"
    tree.body = [one for one in tree.body if one not in moving]
    tree.body[len(imports) : len(imports)] = ast.parse(
        f"from {module} import {', '.join(one.name for one in moving)}"
    ).body
    return f"{module}.py", ast.unparse(ast.Module([*(one for one in imports if not _is_docstring(one)), *moving], []))


def _needs(definition, names):
    nodes = list(ast.walk(definition))
    own = {node.arg for node in nodes if isinstance(node, ast.arg)}
    own |= {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}
    read = {node.id for node in nodes if isinstance(node, ast.Name)}
    return bool((read - own) & names) or any(isinstance(node, ast.Global) for node in nodes)


def _can_move(statement):
    if not isinstance(statement, ast.Expr | ast.Assign | ast.AugAssign) or _is_docstring(statement):
        return False
    return not any(
        isinstance(node, _BOUND_TO_THEIR_PLACE) or getattr(node, "id", "") in ("super", "locals", "globals")
        for node in ast.walk(statement)
    )


def _as_call(statement, local_names, helpers):
    written = _bound_in([statement])
    read = {node.id for node in ast.walk(statement) if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load)}
    read |= written if isinstance(statement, ast.AugAssign) else set()
    name, given, returned = (
        f"helper{statement.lineno}_{len(helpers)}",
        ", ".join(sorted(read & local_names)),
        ", ".join(sorted(written)),
    )
    [helper] = ast.parse(f"def {name}({given}): return {returned}").body
    helper.body.insert(0, statement)
    helpers.append(helper)
    return ast.parse(f"{returned} = {name}({given})" if written else f"{name}({given})").body[0]


def _bound_in(block):
    """In the block's own scope."""
    names, pending = set(), list(block)
    while pending:
        node = pending.pop()
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            names.add(node.id)
        elif isinstance(node, ast.alias):
            names.add(_imported_name(node))
        elif isinstance(node, (*_SCOPES, ast.ExceptHandler)) and getattr(node, "name", None):
            names.add(node.name)
        if not isinstance(node, (*_SCOPES, ast.comprehension)):
            pending += ast.iter_child_nodes(node)
    return names


def _leading_imports(tree):
    for statement in tree.body:
        if not isinstance(statement, ast.Import | ast.ImportFrom) and not _is_docstring(statement):
            return
        yield statement


def _imported_name(alias):
    return alias.asname or alias.name.partition(".")[0]


def _is_text(node):
    return isinstance(node, ast.Constant) and isinstance(node.value, str)


def _is_docstring(statement):
    return isinstance(statement, ast.Expr) and _is_text(statement.value)
