"""Checks, on any Python, for code that fails only on Python 3.14."""

import ast

from harness.needs import ROOT


def get_bound_names(statement):
    match statement:
        case ast.AnnAssign(target=ast.Name(name), value=ast.expr()):
            return {name}
        case ast.Assign(targets):
            return {target.id for target in targets if isinstance(target, ast.Name)}
        case ast.FunctionDef(name) | ast.AsyncFunctionDef(name):
            return {name}
    return set()


def find_shadowed_names(source):
    """From 3.14 annotations are evaluated lazily, so later class attributes shadow globals."""
    for body in (n.body for n in ast.walk(ast.parse(source)) if isinstance(n, ast.ClassDef)):
        for index, field in enumerate(body):
            if isinstance(field, ast.AnnAssign):
                used = {n.id for n in ast.walk(field.annotation) if isinstance(n, ast.Name)}
                yield from used & set().union(*map(get_bound_names, body[index:]))


def test_a_field_named_as_a_module_is_found():
    source = "class Plan:\n    limits: list[baseline.Easing]\n    baseline: str = ''"
    assert list(find_shadowed_names(source)) == ["baseline"]


def test_no_attribute_shadows_a_name_that_an_annotation_needs():
    roots = ("core", "clinic", "services", "stimloop")
    paths = [p for root in roots for p in (ROOT / root).rglob("*.py")]
    assert [(p, name) for p in paths for name in find_shadowed_names(p.read_text("utf-8"))] == []
