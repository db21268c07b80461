"""The leaves that say which rows come before and after each. Importing them loads no compiler."""

from thetahat.algebra.expr import Expr, data


def neighbour(steps: int, axis: str) -> Expr:
    """The leaf with the index of the row `steps` earlier in the same run; later, if negative. Else the row's own."""
    return data(f"row {steps} before", axis)


def rows_beside(side: int, axis: str) -> Expr:
    """The leaf that counts the rows of its run before each row; after it, if `side` is negative."""
    return data("rows before" if side > 0 else "rows after", axis)
