"""From the columns of any file to episodes. Importing this brings in pandas."""

from vaml.data.tables.assembly import episodes_in
from vaml.data.tables.table import Table

__all__ = ["Table", "episodes_in"]
