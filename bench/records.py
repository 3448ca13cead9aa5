"""The saved measurements: a file for each suite in results/, with a line for each row."""

import json
from pathlib import Path
from typing import Any

FOLDER = Path(__file__).with_name("results")


def read(suite: str) -> dict[str, Any]:
    path = FOLDER / f"{suite}.json"
    return json.loads(path.read_text("utf-8")) if path.exists() else {"machine": {}, "rows": {}}


def write(suite: str, machine: dict[str, str], rows: dict[str, Any]) -> None:
    def line(key: str, value: Any) -> str:
        return json.dumps({key: value}, ensure_ascii=False)[1:-1]

    lines = ",\n".join(line(title, row) for title, row in rows.items())
    FOLDER.mkdir(exist_ok=True)
    partial = FOLDER / f"{suite}.partial"
    partial.write_text(f'{{{line("machine", machine)},\n"rows": {{\n{lines}\n}}}}\n', "utf-8")
    partial.replace(FOLDER / f"{suite}.json")
