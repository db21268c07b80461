"""Bind a specification to a table: choose the rows, read the columns, and check them."""
