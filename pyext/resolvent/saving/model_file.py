"""`save` and `load`. docs/training.md describes the format."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
import torch
from torch import Tensor, nn

from resolvent._output import check_output, replacing
from resolvent.saving.architecture import ForeignModuleError, build, describe, outline

FORMAT, VERSION = "resolvent-model", 1
_MAX_HEADER_BYTES = 2**22
# Our constructors need a tenth of this.
_OPERATIONS_PER_TENSOR = 200
# Tied tensors are built apart before they are joined.
_MAX_TIED_ELEMENTS = 2**28


def save(
    model: nn.Module,
    path: str | Path,
    *,
    half: bool = False,
    notes: Mapping[str, str] | None = None,
) -> None:
    """Write any module's weights, with its architecture, replacing `path` only once complete.

    `half` stores single-precision matrices and kernels in float16; they load as float32. `notes`,
    such as a recipe or a data credit, join the file's metadata.
    """
    if not isinstance(model, nn.Module):
        raise TypeError(f"model: expected an nn.Module, got {type(model).__name__}")
    state = model.state_dict(keep_vars=True)
    first_names: dict[int, str] = {}
    tensors, ties = {}, {}
    for name, tensor in state.items():
        if (first := first_names.setdefault(id(tensor), name)) == name:
            tensors[name] = _stored(name, tensor, half)
        else:
            ties[name] = first
    metadata = {
        "format": FORMAT,
        "version": str(VERSION),
        "architecture": json.dumps(describe(model)),
        "ties": json.dumps(ties),
        "complex": json.dumps([name for name in tensors if state[name].is_complex()]),
    }
    if taken := sorted(metadata.keys() & dict(notes or {})):
        raise ValueError(f"notes: the format itself uses the key {taken[0]!r}")
    check_output([Path(path)])
    with replacing(Path(path)) as (temporary,):
        temporary.write_bytes(safetensors.torch.save(tensors, {**(notes or {}), **metadata}))


def load(path: str | Path, into: nn.Module | None = None) -> nn.Module:
    """The saved model, on the CPU and in evaluation mode. No code in the file is run.

    Only Resolvent's classes are built. If the model holds a module of your own, build the model
    yourself and pass it as `into`: it gets the weights, and keeps its device, dtype and mode.
    """
    path = Path(path)
    if into is not None and not isinstance(into, nn.Module):
        raise TypeError(f"into: expected an nn.Module, got {type(into).__name__}")
    metadata, state = _read(path)
    if into is not None:
        _check_fit(path, into, state, "the model given as `into`")
        into.load_state_dict(state)
        return into

    with _blaming(path, "cannot build the architecture"):
        architecture = json.loads(metadata["architecture"])
        sketch = outline(architecture, _OPERATIONS_PER_TENSOR * (len(state) + 10))
    _check_fit(path, sketch, state, "its architecture")
    if _elements(sketch.state_dict(keep_vars=True)) > _elements(state) + _MAX_TIED_ELEMENTS:
        raise ValueError(f"{path}: its architecture is far larger than its weights")
    # Constructors draw random numbers, which must not shift the caller's sequence.
    with torch.device("cpu"), torch.random.fork_rng(devices=[]):
        model = build(architecture)
    model.load_state_dict(_for_assignment(model, state), assign=True)
    return model.eval()


def _stored(name: str, tensor: object, half: bool) -> Tensor:
    if not isinstance(tensor, Tensor):
        raise TypeError(f"{name}: expected a tensor in the state, got {type(tensor).__name__}")
    values = tensor.detach().cpu().resolve_conj()
    if values.is_complex():
        values = torch.view_as_real(values)
    if half and tensor.ndim > 1 and values.dtype == torch.float32:
        if (values.half().isinf() & values.isfinite()).any():
            raise ValueError(f"{name}: has values beyond float16's range; save with half=False")
        values = values.half()
    return values.clone(memory_format=torch.contiguous_format)


def _read(path: Path) -> tuple[dict[str, str], dict[str, Tensor]]:
    """The metadata and the state, in which tied names share one tensor."""
    with path.open("rb") as file:
        header_bytes = int.from_bytes(file.read(8), "little")
    if header_bytes > _MAX_HEADER_BYTES:
        raise ValueError(
            f"{path}: is not a model written by rv.save: expected a safetensors header of at most "
            f"{_MAX_HEADER_BYTES} bytes, got {header_bytes}"
        )
    with _blaming(path, "cannot read it as a model"), safetensors.safe_open(path, "pt") as stored:
        metadata = stored.metadata() or {}
        if metadata.get("format") != FORMAT:
            raise ValueError("it was not written by rv.save")
        if (version := metadata["version"]) != str(VERSION):
            raise ValueError(
                f"expected format version {VERSION}, got {version:.20}; upgrade Resolvent"
            )
        # Copies, as the library's tensors are views of a file that may be overwritten.
        state = {name: _widened(stored.get_tensor(name)).clone() for name in stored.offset_keys()}
        state |= {
            name: torch.view_as_complex(state[name]) for name in json.loads(metadata["complex"])
        }
        state |= {name: state[first] for name, first in json.loads(metadata["ties"]).items()}
    return metadata, state


def _widened(tensor: Tensor) -> Tensor:
    return tensor.float() if tensor.dtype in (torch.float16, torch.bfloat16) else tensor


@contextmanager
def _blaming(path: Path, problem: str) -> Iterator[None]:
    """A damaged header reaches parsers and constructors, which may raise anything."""
    try:
        yield
    except ForeignModuleError as error:
        raise ValueError(
            f"{path}: {error}; build the model yourself, and call rv.load(path, into=model)"
        ) from None
    except Exception as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else str(error)
        raise ValueError(f"{path}: {problem}: {cause:.300}") from error


def _check_fit(path: Path, model: nn.Module, state: dict[str, Tensor], owner: str) -> None:
    def form(tensor: Tensor | None) -> str:
        if tensor is None:
            return "nothing"
        real = "real" if tensor.is_floating_point() else "integer"
        return f"{'complex' if tensor.is_complex() else real} {tuple(tensor.shape)}"

    wanted = model.state_dict()
    for name in {**wanted, **state}:
        if (expected := form(wanted.get(name))) != (actual := form(state.get(name))):
            raise ValueError(f"{path}: {name:.200}: {owner} expects {expected}, got {actual}")


def _elements(state: Mapping[str, Tensor]) -> int:
    return sum({id(tensor): tensor.numel() for tensor in state.values()}.values())


def _for_assignment(model: nn.Module, state: dict[str, Tensor]) -> dict[str, Any]:
    """Assigning keeps the file's precision, and one Parameter under two names keeps a tie."""
    parameters = {
        id(state[name]): nn.Parameter(state[name], parameter.requires_grad)
        for name, parameter in model.named_parameters()
    }
    return {name: parameters.get(id(tensor), tensor) for name, tensor in state.items()}
