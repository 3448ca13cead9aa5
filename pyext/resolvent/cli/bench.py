"""``resolvent bench``: each op against its pure-PyTorch reference."""

import json
from typing import Annotated, Any

import typer
from rich import box
from rich.console import Console
from rich.table import Table

from resolvent.cli.info import installation
from resolvent.cli.options import DeviceOption, parse_device


def bench(
    op: Annotated[
        list[str] | None, typer.Option(help="Time only this op. May be repeated.")
    ] = None,
    size: Annotated[
        list[int] | None,
        typer.Option(min=16, max=2048, help="Image side. May be repeated.", show_default="64, 320"),
    ] = None,
    device: DeviceOption = "cpu",
    threads: Annotated[int | None, typer.Option(min=1, help="CPU threads.")] = None,
    seconds: Annotated[float, typer.Option(min=0.001, help="Time spent on each figure.")] = 0.2,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON, not a table.")] = False,
) -> None:
    """Time each op beside its pure-PyTorch reference."""
    import torch

    from resolvent import benchmarks, ops

    if unknown := sorted(set(op or []) - set(ops.__all__)):
        raise ValueError(f"--op {unknown[0]}: expected one of {', '.join(ops.__all__)}")
    target = parse_device(device)
    if threads is not None:
        torch.set_num_threads(threads)
    rows = []
    with Console(stderr=True).status("Timing") as status:
        for side in size or [64, 320]:
            for workload in (w for family in benchmarks.FAMILIES for w in family(side, target)):
                if op and workload.op not in op:
                    continue
                status.update(f"Timing {workload.op} at {side}")
                timing = benchmarks.time_workload(workload.run, seconds)
                rows.append(
                    {"op": workload.op, "size": side, "setting": workload.setting}
                    | timing._asdict()
                    | {"speedup": timing.speedup}
                )
    machine = installation() | {"Device": str(target)}
    if as_json:
        print(json.dumps({"machine": machine, "results": rows}, indent=2))
    else:
        _print_table(rows, machine)


def _print_table(rows: list[dict[str, Any]], machine: dict[str, str]) -> None:
    hardware = machine["CPU kernels" if machine["Device"] == "cpu" else "GPUs"]
    table = Table(box=box.SIMPLE_HEAD, caption=f"Median times on {machine['Device']} ({hardware})")
    table.add_column("op", no_wrap=True)
    table.add_column("setting")
    for heading in ("size", "native ms", "reference ms", "speed-up"):
        table.add_column(heading, justify="right")
    for row in rows:
        times = f"{row['native_ms']:.3f}", f"{row['reference_ms']:.3f}", f"{row['speedup']:.1f}×"
        table.add_row(row["op"], row["setting"], str(row["size"]), *times)
    Console(markup=False).print(table)
