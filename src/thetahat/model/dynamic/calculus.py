"""How derivatives are written in model text."""

from __future__ import annotations

from dataclasses import replace

from thetahat.model.syntax.tree import Call, Name, Node, Operation, children


def differential(node: Node) -> Node | None:
    """The x of `d(x)`."""
    is_one = isinstance(node, Call) and node.name == "d" and len(node.args) == 1 and not node.keywords
    return children(node)[0] if is_one else None


def quotients_joined(node: Node) -> Node:
    """The tree with each `d(u)/d(x)` as the one call `d(u, x)`, which is how the user may write it too."""
    if isinstance(node, Call):
        return replace(node, args=tuple(map(quotients_joined, node.args)))
    if not isinstance(node, Operation):
        return node
    operands = list(map(quotients_joined, node.operands))
    if len(node.operators) == len(operands):
        return replace(node, operands=tuple(operands))
    operators, joined = ["*"], operands[:1]
    for operator, operand in zip(node.operators, operands[1:], strict=True):
        sign, last = None, joined[-1]
        if isinstance(last, Operation) and len(last.operands) == 1:
            sign, last = last, last.operands[0]
        above, below = differential(last), differential(operand)
        if operator == "/" and operators[-1] == "*" and above and isinstance(below, Name):
            joined[-1] = Call("d", (above, below))
            joined[-1] = replace(sign, operands=(joined[-1],)) if sign else joined[-1]
        else:
            operators.append(operator)
            joined.append(operand)
    return Operation(tuple(operators[1:]), tuple(joined)) if len(joined) > 1 else joined[0]


def derivative_of(node: Node) -> tuple[str, str] | None:
    """The u and x of a joined `d(u, x)`."""
    match node:
        case Call("d", (Name(above), Name(below)), ()):
            return above, below
    return None
