"""Many small programs in one compilation get the answers that each gets alone."""

import random

import pytest

from tests.support import builders
from tests.support.running import run
from triage import batches
from triage.examiner import Examiner
from triage.failures.failure import failure_of
from triage.toolchains import Toolchain
from triage.verdicts import Outcome

PAD = 'g (float[3,{0}] x) => (float[?,?] y) <int64[4] p = {{1,2,1,{0}}}> {{ y = Pad<mode = "{1}">(x, p) }}'
POOL = "g (float[1,1,4,4] x) => (float[1,1,4,4] y) { y = MaxPool<kernel_shape = [1,1], storage_order = 1>(x) }"
DOUBLE = "g (double[2] x) => (double[2] y) { y = Neg(x) }"


def test_each_case_of_a_batch_gets_the_outcome_that_it_has_alone():
    graphs = [PAD.format(5, "wrap"), PAD.format(6, "constant"), POOL, builders.RELU, PAD.format(7, "wrap"), DOUBLE]
    paths = [builders.write_onnx(f"m{number}.onnx", graph).absolute() for number, graph in enumerate(graphs)]
    result = run(paths[0])
    examiner, toolchain = Examiner(result.failure), Toolchain(result.toolchain)
    cases = [result.case.on_file(path) for path in paths]
    found = examiner.ask_about_many(cases, toolchain, "input", jobs=2)
    assert found == [Outcome.SAME, Outcome.PASSES, Outcome.DIFFERENT, Outcome.PASSES, Outcome.SAME, None]
    assert found[:5] == [examiner.ask(case, toolchain, phase="input").outcome for case in cases[:5]]


@pytest.mark.parametrize("seed", range(30))
def test_every_failing_item_is_found_whether_its_failure_points_at_it_or_not(seed):
    draw = random.Random(seed)
    kinds = [draw.choice(["passes"] * 4 + ["error", "crash"]) for _ in range(draw.randint(1, 20))]

    def compiled(chosen):
        if any(kinds[item] == "crash" for item in chosen):
            return [(None, failure_of("iree-compile", "crash", "", ""))]
        errors = [(item, failure_of("iree-compile", "error", "", "")) for item in chosen if kinds[item] == "error"]
        return errors[: draw.randint(1, 3)]

    found = {item: failure.kind for item, failure in batches.failing_ones(range(len(kinds)), compiled)}
    assert found == {item: kind for item, kind in enumerate(kinds) if kind != "passes"}
