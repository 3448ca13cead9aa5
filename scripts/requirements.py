"""Print the named groups of pyproject.toml's requirements, one a line.

A group is "project", "build" or an extra. With this, make installs tools without compiling the
package.
"""

import sys
import tomllib
from pathlib import Path


def main(names: list[str]) -> None:
    config = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text("utf-8"))
    groups = {
        "project": config["project"]["dependencies"],
        "build": config["build-system"]["requires"],
        **config["project"]["optional-dependencies"],
    }
    for name in names:
        print(*groups[name], sep="\n")


if __name__ == "__main__":
    main(sys.argv[1:])
