"""Changes that keep most of an input's shape. Random bytes seldom get past a parser to the code behind it."""

import ast
import copy
import re
import warnings
from random import Random
from textwrap import dedent

_TOKEN = re.compile(rb"\w+|\s+|.", re.DOTALL)
_ODD_TOKENS = (
    *rb"""0 -1 0.5 1e999 .nan 9999999999999999999 null true "" "auto" [] {} [[1]] {"a":1} "\ud800" ??? ~ , :""".split(),
    *rb"""= &a *a <<: !tag --- ${a} ${..} ${ $( $(( ) " ' ` \ <<E ; | && @ / .. _self_ _target_ defaults""".split(),
    *(b"\n", b"\t", b"\r", b"\0", b"\xff", b"\xef\xbb\xbf", "²".encode(), "\u2028".encode(), b"9" * 5000),
)
_ODD_VALUES = r"""
    None; True; 0; -1; 0.5; 1e999; 1j; ...; ''; b'a'; '\0'; '\ud800'; '²'; (); []; {}; {1}; [[]]; {1: 2}; 10**99
    unknown; self; torch; print; type; super(); range(0); lambda: 0; [*unknown]; {**unknown}; (yield); f'{0!r:{1}}'
    [x for x in unknown]; 1 if unknown else 'a'; None if unknown else []; unknown[::2]; (x := 1)
"""
_ODD_EXPRESSIONS = [line.value for line in ast.parse(dedent(_ODD_VALUES)).body if isinstance(line, ast.Expr)]


def mutate_tokens(data: bytes, random: Random) -> bytes:
    tokens = _TOKEN.findall(data) or [b""]
    for _ in range(random.randint(1, 3)):
        at, source = random.randrange(len(tokens)), random.randrange(len(tokens))
        run = b"".join(tokens[source : source + random.randint(1, 12)])
        tokens[at] = random.choice((b"", tokens[source], tokens[at] + run, *random.sample(_ODD_TOKENS, 3)))
    return b"".join(tokens)


def mutate_python(data: bytes, random: Random) -> bytes:
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(data)
        for _ in range(random.randint(1, 6)):
            random.choice((_replace_expression, _replace_expression, _change_call, _move_statement))(tree, random)
        return ast.unparse(ast.fix_missing_locations(tree)).encode()
    except (SyntaxError, ValueError, IndexError, RecursionError):
        return mutate_tokens(data, random)


def _replace_expression(tree: ast.Module, random: Random) -> None:
    """Only values: a call stays a call of the same function, so that it reaches the same model of it."""
    calls = [node for node in ast.walk(tree) if isinstance(node, ast.Call)]
    new = copy.deepcopy(random.choice(random.choice((_ODD_EXPRESSIONS, calls, random.choice(calls).args or calls))))
    holders = [
        node for node in ast.walk(tree) if isinstance(node, ast.keyword | ast.Assign | ast.Return | ast.Subscript)
    ]
    holder = random.choice([*holders, *(call for call in calls if call.args)])
    if isinstance(holder, ast.Call):
        holder.args[random.randrange(len(holder.args))] = new
    else:
        holder.value = new


def _change_call(tree: ast.Module, random: Random) -> None:
    call = random.choice([node for node in ast.walk(tree) if isinstance(node, ast.Call)])
    odd = random.choice(_ODD_EXPRESSIONS)
    call.args = random.choice(([], call.args[1:], call.args[::-1], [odd, *call.args], [ast.Starred(odd)]))
    call.args = copy.deepcopy(call.args)
    call.keywords = random.choice((call.keywords, [], [ast.keyword(None, copy.deepcopy(odd))]))


def _move_statement(tree: ast.Module, random: Random) -> None:
    blocks = [block for node in ast.walk(tree) if isinstance(block := getattr(node, "body", None), list)]
    source, target = random.choice(blocks), random.choice(blocks)
    target.insert(random.randint(0, len(target)), copy.deepcopy(random.choice(source)))
