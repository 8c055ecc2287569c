"""CSV and Parquet logs, with one row per step. Importing this brings in pandas."""

from vaml.data.tables.files import read_csv, read_parquet
from vaml.data.tables.steps import episodes_in

__all__ = ["episodes_in", "read_csv", "read_parquet"]
