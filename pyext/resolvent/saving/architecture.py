"""A model's constructor calls as JSON, and back.

A module is {"class": its public name, "config": its keyword arguments}. Modules are numbered as
they are completed, and a later use of one is {"same": its number}. Anything that is not ours is
{"foreign": its name}, and a dict among the arguments is {"dict": ...}. An operator's tensor is
{"tensor": its shape, "dtype": ..., "learned": ...}, and its values are in the state.
"""

import functools
import importlib
from collections.abc import Callable
from numbers import Integral, Real
from types import ModuleType
from typing import Any

import torch
from torch import nn
from torch.overrides import TorchFunctionMode

_MAX_COUNT = 2**24
_MAX_SIDE, _SIDES_PER_FACTOR = 2**15, 2**9
# Our constructors need a tenth of this.
_OPERATIONS_PER_TENSOR = 200


class ForeignModuleError(ValueError):
    """The architecture names something that only its owner can build."""


@functools.cache
def own_classes() -> dict[str, type[nn.Module]]:
    """The public modules that have `config`, by public names, which outlive the files' layout."""
    package = importlib.import_module("resolvent")
    public = {name: getattr(package, name) for name in package.__all__}
    for prefix, subject in list(public.items()):
        if isinstance(subject, ModuleType):
            public |= {f"{prefix}.{name}": getattr(subject, name) for name in subject.__all__}
    return {
        name: value
        for name, value in public.items()
        if isinstance(value, type) and issubclass(value, nn.Module) and hasattr(value, "config")
    }


def describe(model: nn.Module) -> Any:
    names = {kind: name for name, kind in reversed(own_classes().items())}
    numbers: dict[int, int] = {}

    def encode(value: Any) -> Any:
        if value is None or isinstance(value, bool | str):
            return value
        if isinstance(value, Real):
            return int(value) if isinstance(value, Integral) else float(value)
        if isinstance(value, list | tuple):
            return [encode(item) for item in value]
        if isinstance(value, dict):
            return {"dict": {key: encode(item) for key, item in value.items()}}
        if isinstance(value, torch.Tensor):
            dtype, learned = (
                str(value.dtype).removeprefix("torch."),
                isinstance(value, nn.Parameter),
            )
            return {"tensor": list(value.shape), "dtype": dtype, "learned": learned}
        if type(value) not in names:
            return {"foreign": getattr(value, "__qualname__", type(value).__qualname__)}
        if id(value) in numbers:
            return {"same": numbers[id(value)]}
        config = {key: encode(item) for key, item in value.config().items()}
        numbers[id(value)] = len(numbers)
        return {"class": names[type(value)], "config": config}

    return encode(model)


def describe_faithfully(model: nn.Module) -> Any:
    """A model whose layers were replaced is foreign: its arguments would build another."""
    architecture = describe(model)
    try:
        if _parts(outline(architecture, len(model.state_dict()))) == _parts(model):
            return architecture
    except ForeignModuleError:
        return architecture
    except (TypeError, ValueError):
        pass
    return {"foreign": f"an altered {type(model).__name__}"}


def build(architecture: Any) -> nn.Module:
    modules: list[nn.Module] = []

    def decode(value: Any) -> Any:
        match value:
            case list():
                return [decode(item) for item in value]
            case {"dict": dict(items)}:
                return {key: decode(item) for key, item in items.items()}
            case {"tensor": list(shape), "dtype": str(dtype), "learned": bool(learned)}:
                blank = torch.zeros(shape, dtype=getattr(torch, dtype))
                return nn.Parameter(blank) if learned else blank
            case {"same": int(number)} if 0 <= number < len(modules):
                return modules[number]
            case {"foreign": name}:
                raise ForeignModuleError(f"holds {name!s:.80}, which is not Resolvent's own")
            case {"class": str(name), "config": dict(config)}:
                if name not in own_classes():
                    raise ValueError(f"this release has no model class {name!r:.80}")
                _check_counts(config)
                arguments = {key: decode(item) for key, item in config.items()}
                modules.append(own_classes()[name](**arguments))
                return modules[-1]
            case dict():
                raise ValueError(f"expected a module, got {value!r:.80}")
        return value

    model = decode(architecture)
    if not isinstance(model, nn.Module):
        raise ValueError(f"expected a module, got {architecture!r:.80}")
    return model


def outline(architecture: Any, tensors: int) -> nn.Module:
    """The model with tensors that take no memory, unless it has far more than `tensors`."""
    with torch.device("meta"), _Budget(_OPERATIONS_PER_TENSOR * (tensors + 10)):
        return build(architecture)


def _parts(model: nn.Module) -> dict[str, object]:
    layers = {name: type(part) for name, part in model.named_modules(remove_duplicate=False)}
    return layers | {name: (t.shape, t.is_complex()) for name, t in model.state_dict().items()}


def _check_counts(config: dict[str, Any]) -> None:
    """A constructor may make a list as long as a count. Seeds and limits cost nothing."""
    for key, value in config.items():
        if isinstance(value, int) and value > _MAX_COUNT and key != "seed" and "max_" not in key:
            raise ValueError(f"{key}: expected at most {_MAX_COUNT}, got {value}")
    # An operator's tables grow with its sides, and with how far it shrinks them.
    sides, factor = config.get("size"), config.get("factor", 1)
    if isinstance(sides, list) and max([*sides, factor * _SIDES_PER_FACTOR]) > _MAX_SIDE:
        raise ValueError(
            f"size: expected sides of at most {_MAX_SIDE} and a factor of at most "
            f"{_MAX_SIDE // _SIDES_PER_FACTOR}, got {sides!r:.80} and {factor}"
        )


class _Budget(TorchFunctionMode):
    def __init__(self, operations: int) -> None:
        super().__init__()
        self.left = operations

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        self.left -= 1
        if self.left < 0:
            raise ValueError("it has far more layers than the file has tensors")
        return func(*args, **(kwargs or {}))
