import pytest

from vaml.data import read_episodes

OPTIONS = ("types", "sep", "decimal", "thousands")


@pytest.fixture
def read(tmp_path):
    """Reads lines as a CSV file. Keywords are reading options, or else entries of `columns`."""

    def read(*lines, encoding="utf-8", **columns):
        (tmp_path / "log.csv").write_bytes("\n".join(lines).encode(encoding))
        options = {name: columns.pop(name) for name in OPTIONS if name in columns}
        return read_episodes(tmp_path / "log.csv", columns, **options)

    return read
