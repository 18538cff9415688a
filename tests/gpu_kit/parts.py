"""What the kit runs, most telling first, cut into parts that suit the machine's cores."""

import math

GRAPHS = 1000

SHARD = 100
"""As in tests/fuzz/campaign.py, which cannot be imported until the kit is installed."""

MAX_JOBS = 10
"""Each process takes a context on the GPU, and some of its memory."""

SUITE_MINUTES = 32
"""Of one core, with room to spare. Most of it is NVRTC's."""

BENCHMARKS = {
    "targets": "chain-large,layernorm-large,softmax-large,matmul-1024,matmul-4096",
    "perceptrons": "mlp-*",
    "attention": "attention*,gpt-train-large",
    "training": "cnn-train,cnn-train-large,gpt-train",
    "networks": "lstm-train,messages-train,table-train,unet-train",
    "ragged": "*-large-ragged,matmul-4096-ragged,gpt-train-ragged",
}
"""None of these workloads downloads a model."""

REHEARSED = {"targets": "matmul-128", "perceptrons": "mlp-small"}
"""Those that are small enough for the stand-in."""


def parts(cores, stand_in):
    """Returns the arguments of Python, by the name of each part."""
    jobs = min(cores, MAX_JOBS)
    pytest = "-m", "pytest", "--cuda", "-q", "-rsfE", "--tb=short", "-n", str(jobs)
    pytest += ("--continue-on-collection-errors",)
    found = {"smoke": ["-m", "tests.gpu_kit.smoke"]}
    shares = math.ceil(SUITE_MINUTES / 4 / jobs)
    for kind, tests in ("own", ["tests/cuda"]), ("shared", ["--ignore=tests/cuda"]):
        for number in range(1, shares + 1):
            share = f"--share={number}/{shares}", "--ignore=tests/full"
            found[f"suite-{kind}-{number}"] = [*pytest, *share, *tests]
    for number, first in enumerate(range(0, GRAPHS // SHARD, jobs), 1):
        count = min(jobs * SHARD, GRAPHS - first * SHARD)
        which = f"--graphs={count}", f"--seed={first + 1}", f"--jobs={jobs}"
        found[f"graphs-{number}"] = ["-m", "tests.fuzz", "--backend=cuda", "--partial", *which]
    dry = ["--device=cpu", "--contenders=torch", "--rounds=1", "--seconds=0"] if stand_in else []
    for name, workloads in (REHEARSED if stand_in else BENCHMARKS).items():
        found[f"bench-{name}"] = ["-m", "benchmarks.cuda", f"--workloads={workloads}", *dry]
    return found
