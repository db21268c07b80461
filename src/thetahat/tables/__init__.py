"""Turn whatever the user has, from a list to a spreadsheet, into named columns."""

from thetahat.tables.intake import READ_OPTIONS, as_table, read, trusted_table
from thetahat.tables.table import Table
from thetahat.tables.writing import write_table

__all__ = ["READ_OPTIONS", "Table", "as_table", "read", "trusted_table", "write_table"]
