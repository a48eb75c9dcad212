"""Run the device tests and the device benchmark, and write the table for the docs."""

import argparse
import itertools
import platform
import subprocess
import sys
from pathlib import Path

import torch

from benchmarks import figures, many_runs
from benchmarks.timing import table


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--small", action="store_true", help="a size that suits a CPU")
    parser.add_argument("--out", type=Path, default=Path("results/cuda.md"))
    args = parser.parse_args()
    device = args.device
    tests = Path(__file__).parents[1] / "tests" / "test_device.py"
    subprocess.run([sys.executable, "-m", "pytest", "-q", tests, f"--device={device}"], check=True)
    if args.small:
        sizes, shape, chains, draws = [(20, 2)], (64, 4, 8, 64, 4), [4], 10
    else:
        sizes, shape = [(50, 2), (200, 10), (2000, 10)], (16_384, 32, 64, 1024, 16)
        chains, draws = [16, 1024], 200
    rows = itertools.chain(
        figures.large_acquisition(device, *shape),
        figures.acquisition(device, shape[0]),
        *(figures.mcmc(device, count, draws) for count in chains),
        figures.edited_model(device, shape[0], draws),
        figures.steps(device, sizes),
    )
    batches = many_runs.rows(device, *(([3], 2, 6) if args.small else ([64, 1024], 16)))
    name = torch.cuda.get_device_name(device) if device.startswith("cuda") else platform.machine()
    text = table(rows, ("What", f"{name}, torch {torch.__version__}"))
    text += "\n\n" + table(list(batches), many_runs.HEADER)
    args.out.parent.mkdir(parents=True, exist_ok=True)
    args.out.write_text(text + "\n", encoding="utf-8")
    print(text)


if __name__ == "__main__":
    main()
