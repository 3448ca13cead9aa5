"""Policies and regressors as safetensors files. docs/bandits.md describes the format."""

import inspect
import json
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
import safetensors
import safetensors.numpy

from resolvent._output import check_output, replacing
from resolvent.bandits.arrays import Array
from resolvent.bandits.state import Stateful

FORMAT, VERSION = "resolvent-bandit", 1


class Saved(Stateful):
    _kinds: ClassVar[dict[str, type["Saved"]]] = {}

    def __init_subclass__(cls) -> None:
        if cls.__module__.startswith(f"{__package__}."):
            Saved._kinds[cls.__name__] = cls

    def config(self) -> dict[str, Any]:
        """The constructor's arguments."""
        return {name: getattr(self, name) for name in inspect.signature(type(self)).parameters}

    def save(self, path: str | Path) -> None:
        """Write the settings and all that was learned, replacing `path` only once complete."""
        arrays = {name: np.asarray(array, order="C") for name, array in self.state().items()}
        metadata = {
            "format": FORMAT,
            "version": str(VERSION),
            "class": type(self).__name__,
            "config": json.dumps(self.config(), default=lambda value: value.tolist()),
        }
        content = safetensors.numpy.save(arrays, metadata | {"crc32": _checksum(metadata, arrays)})
        check_output([Path(path)])
        with replacing(Path(path)) as (temporary,):
            temporary.write_bytes(content)

    @classmethod
    def load(cls, path: str | Path) -> Self:
        """What `save` wrote, ready to continue bit for bit. No code in the file is run."""
        Path(path).open("rb").close()  # for the usual errors
        try:
            metadata, arrays = _read(path)
            name = metadata["class"]
            kind = cls if name == cls.__name__ else Saved._kinds.get(name)
            if kind is None:
                raise ValueError(f"it holds a {name}; if that is your class, call its load()")
            if not issubclass(kind, cls):
                raise ValueError(f"expected the class {cls.__name__}, got {name}")
            loaded = kind(**json.loads(metadata["config"]))
            loaded.restore(arrays)
        except (safetensors.SafetensorError, ValueError, TypeError, KeyError) as error:
            cause = f"{error} is missing" if isinstance(error, KeyError) else str(error)
            raise ValueError(f"{path}: cannot load it: {cause:.300}") from error
        return loaded


def load(path: str | Path) -> Any:
    """The policy or regressor that `save` wrote to `path`, whatever its class."""
    return Saved.load(path)


def _read(path: str | Path) -> tuple[dict[str, str], dict[str, Array]]:
    with safetensors.safe_open(path, "np") as stored:
        metadata = stored.metadata() or {}
        if metadata.get("format") != FORMAT:
            raise ValueError("it was not written by the save() of a policy or a regressor")
        if (version := metadata["version"]) != str(VERSION):
            raise ValueError(f"expected format version {VERSION}, got {version}; upgrade Resolvent")
        arrays = {name: stored.get_tensor(name) for name in stored.offset_keys()}
    if metadata["crc32"] != _checksum(metadata, arrays):
        raise ValueError("it is damaged, as its checksum does not match")
    return metadata, arrays


def _checksum(metadata: Mapping[str, str], arrays: Mapping[str, Array]) -> str:
    crc = zlib.crc32((metadata["class"] + metadata["config"]).encode())
    for name in sorted(arrays):
        crc = zlib.crc32(arrays[name].reshape(-1).view(np.uint8).data, crc)
    return f"{crc:08x}"
