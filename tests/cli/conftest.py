import pytest
from typer.testing import CliRunner

from resolvent.cli import app


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def run():
    """Run a command in this process. An exception that would be a traceback fails the test."""

    def run(*arguments, status=0):
        result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result.output

    return run


@pytest.fixture
def refused(run, tmp_path):
    """Run a command that must fail with one line and change no file, and return the line."""

    def contents():
        return {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}

    def refused(*arguments):
        before = contents()
        (line,) = run(*arguments, status=1).splitlines()
        assert line.startswith("error: ")
        assert contents() == before
        return line

    return refused
