"""How close the memory plan comes to the most bytes that are live at once."""

from __future__ import annotations

from collections.abc import Mapping
from unittest import mock

from benchmarks.contenders import OURS
from benchmarks.markdown import Section
from benchmarks.worker import Worker
from benchmarks.workload import all_workloads

PLANNED = "mlp-mnist", "cnn-train", "gpt-train", "minilm-8x128", "resnet18", "prefill"


def scratch() -> Section:
    section = Section(
        "Planned scratch memory",
        "A call's arena, beside the most bytes of it that are live during any one kernel.",
        ["workload", "planned", "live at once", "ratio"],
    )
    with Worker() as worker:
        for name in PLANNED:
            planned, live = worker.run(planned_and_live, name)
            sizes = (f"{nbytes / 1e6:.1f} MB" for nbytes in (planned, live))
            section.rows.append([name, *sizes, f"{planned / live:.2f}"])
    return section


def planned_and_live(name: str) -> tuple[int, int]:
    """For the workload's largest call. A kernel's workspace is live while it runs."""
    from graphcore.backends.numba.runtime.segment import Segment
    from graphcore.compilers.schedule.memory_plan import lifetimes
    from graphcore.ir import dims

    def measured(segment: Segment, sizes: Mapping[str, int]) -> tuple[int, int]:
        plan = segment.planner.plan(sizes)
        chunkings = (plan.chunkings[code] for code in segment.codes)
        live = [
            chunking.work.workspace * (plan.threads if chunking.is_shared else 1)
            for chunking in chunkings
        ]
        for buffer, span in lifetimes(segment.schedule).items():
            for at in range(span.first, span.last + 1):
                live[at] += dims.evaluate(buffer.spec.nbytes, sizes)
        return plan.scratch.nbytes, max(live, default=0)

    workload = all_workloads()[name]
    with mock.patch.object(Segment, "runner", autospec=True, side_effect=Segment.runner) as spy:
        workload.contenders[OURS](workload.data())()
    return max(measured(*call.args[:2]) for call in spy.call_args_list)
