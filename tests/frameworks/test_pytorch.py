"""`graphed` with PyTorch, on an NVIDIA GPU."""

import contextlib
import copy
import gc
import random
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

import hipgraphs as hg

torch = pytest.importorskip("torch")
nn = torch.nn
pytestmark = [pytest.mark.cuda, pytest.mark.filterwarnings("error::hipgraphs.CaptureWarning")]
CALLS = 7


def randn(*shape, **options):
    return torch.randn(*shape, device="cuda", **options)


def same(found, expected):
    torch.testing.assert_close(found, expected, rtol=0, atol=0, equal_nan=True)


def agrees(function, new_inputs, **options):
    """Results are compared only at the end, so each must have outlived the later calls."""
    step, inputs = hg.graphed(function, **options), [new_inputs() for _ in range(CALLS)]
    found = [step(*given) for given in inputs]
    same(found, [function(*given) for given in inputs])
    assert step.hits >= 2 and "other results" not in repr(step), step
    return step


ALL_REDUCE = """
import torch, torch.distributed as dist, hipgraphs as hg
dist.init_process_group("nccl")
torch.cuda.set_device(dist.get_rank())

def reduce(x):
    y, z = x * 2, x.sin()
    dist.all_reduce(y)
    dist.all_reduce(z, dist.ReduceOp.AVG, async_op=True).wait()
    return y + z

step = hg.graphed(reduce)
for _ in range(6):
    x = torch.randn(1024, device="cuda")
    assert torch.equal(step(x), reduce(x))
assert step.hits == 3
step.clear()
dist.destroy_process_group()
"""


def test_an_all_reduce_under_torchrun(tmp_path):
    (script := tmp_path / "reduce.py").write_text(ALL_REDUCE)
    ranks = f"--nproc-per-node={min(2, torch.cuda.device_count())}"
    command = [sys.executable, "-m", "torch.distributed.run", ranks, "--master-addr=127.0.0.1", str(script)]
    subprocess.run(command, check=True, timeout=100)


@pytest.mark.parametrize("number", range(12))
@torch.no_grad()
def test_the_twelve_models(number):
    pytest.importorskip("transformers" if number < 3 else "timm" if number < 7 else "torch")
    from benchmarks.models import MODELS

    (variant,) = agrees(*list(MODELS.values())[number]()).variants
    assert not hg.find_races(variant.graph)
    assert all(node.origin and node.origin.operator for node in variant.graph.nodes)


def test_the_example(capsys):
    pytest.importorskip("transformers")
    runpy.run_path(str(Path(__file__).parents[2] / "examples" / "llama.py"), run_name="__main__")
    assert "2 captures" in capsys.readouterr().out


@torch.inference_mode()
def test_a_hugging_face_output_with_its_cache():
    transformers = pytest.importorskip("transformers")
    config = transformers.GPT2Config(n_layer=2, n_embd=64, n_head=2, vocab_size=100)
    model = transformers.GPT2LMHeadModel(config).cuda().eval()
    step, inputs = hg.graphed(model), [torch.randint(100, (2, 5), device="cuda") for _ in range(CALLS)]
    mask = torch.zeros(2, 1, 5, 5, device="cuda")
    for ids, found in [(ids, step(ids, attention_mask=mask)) for ids in inputs]:
        expected = model(ids, attention_mask=mask)
        assert type(found) is type(expected)
        same([found.logits, found[0]], [expected.logits] * 2)
        same(found.past_key_values.layers[1].keys, expected.past_key_values.layers[1].keys)
    assert step.hits


def test_inputs_and_results_are_rebound_and_nodes_know_their_lines():
    def product(a, b):
        return (a @ b).relu()

    (variant,) = agrees(product, lambda: (randn(256, 256).half(), randn(256, 256).half())).variants
    assert variant.rebound == ["a", "b", "result"]
    assert variant.graph[0].origin == hg.Origin("aten.mm", __file__, product.__code__.co_firstlineno + 1, "product")


def small_network():
    return nn.Sequential(nn.Linear(32, 64), nn.BatchNorm1d(64), nn.ReLU(), nn.Dropout(0.2), nn.Linear(64, 4)).cuda()


@pytest.mark.parametrize("inside", ["all", "backward", "accumulation"])
@pytest.mark.parametrize("autocast", [False, True])
def test_training(inside, autocast):
    def trained(model, wrap):
        optimizer = torch.optim.AdamW(model.parameters(), capturable=True)

        def learn(x):
            if inside == "all":
                optimizer.zero_grad()
            with torch.autocast("cuda", enabled=autocast):
                loss = model(x).square().mean()
            loss.backward()
            if inside == "all":
                optimizer.step()
            return loss

        step, losses = wrap(learn), []
        torch.manual_seed(1)
        for count in range(20):
            losses.append(step(randn(16 + 8 * (count // 2 % 2), 32)).detach())
            if inside == "backward" or (inside == "accumulation" and count % 2):
                optimizer.step()
                optimizer.zero_grad()
        assert getattr(step, "hits", 1)
        return losses, model.state_dict(), [p.grad for p in model.parameters()]

    model = small_network()
    same(trained(copy.deepcopy(model), hg.graphed), trained(model, lambda function: function))


def test_a_compiled_training_step():
    def losses(model, wrap):
        optimizer, forward = torch.optim.SGD(model.parameters(), 0.1, momentum=0.9), torch.compile(model)

        def learn(x):
            optimizer.zero_grad()
            (loss := forward(x).sum()).backward()
            optimizer.step()
            return loss.detach()

        step = wrap(learn)
        found = [step(torch.full((8, 16), n / 8, device="cuda")) for n in range(CALLS)]
        assert getattr(step, "hits", 1)
        return found, model.state_dict()

    model = nn.Sequential(nn.Linear(16, 16), nn.Tanh()).cuda()
    same(losses(copy.deepcopy(model), hg.graphed), losses(model, lambda function: function))


def test_a_result_that_needs_autograd_is_an_error():
    model = nn.Linear(4, 4).cuda()
    with pytest.raises(hg.CaptureError, match="result requires grad"):
        hg.graphed(model)(randn(2, 4))
    with pytest.raises(hg.CaptureError, match="autograd history"):
        hg.graphed(torch.sin)(model(randn(2, 4)))
    with pytest.warns(hg.PerformanceWarning, match="runs eagerly"):
        hg.graphed(model, fallback=True)(randn(2, 4)).sum().backward()
    same(model.bias.grad, torch.full_like(model.bias, 2))


@pytest.mark.parametrize("own", [False, True])
def test_random_numbers_are_those_of_eager(own):
    generator = torch.Generator("cuda") if own else torch.cuda.default_generators[torch.cuda.current_device()]

    def noisy(x):
        return x + torch.rand(8, device="cuda", generator=generator if own else None)

    def draws(function):
        generator.manual_seed(3)
        return [function(torch.zeros(8, device="cuda")) for _ in range(CALLS)]

    step = hg.graphed(noisy)
    same(draws(step), draws(noisy))
    same(draws(step), draws(noisy))


@torch.no_grad()
def test_modes_are_in_the_key_and_replaced_weights_are_noticed():
    model = small_network()
    twin, step = copy.deepcopy(model), hg.graphed(lambda x: model(x))

    def compare():
        for seed in range(5):
            x = randn(8, 32)
            torch.manual_seed(seed)
            found = step(x)
            torch.manual_seed(seed)
            same((found, model.state_dict()), (twin(x), twin.state_dict()))

    for training, context in [(True, None), (False, None), (False, torch.autocast), (True, None)]:
        model.train(training), twin.train(training)
        with context("cuda") if context else contextlib.nullcontext():
            compare()
    assert len(step.graphs) == 3
    old = model[0].weight.data
    for network in (model, twin):
        network[0].weight.data = network[0].weight * 2
    compare()
    assert len(step.graphs) == 4
    del old
    assert len(step.graphs) == 1


def test_work_is_on_the_callers_stream():
    step = agrees(lambda x: x * 2, lambda: (randn(1 << 20),))
    for stream in (torch.cuda.Stream(), torch.cuda.Stream()):
        with torch.cuda.stream(stream):
            x = torch.zeros(1 << 20, device="cuda")
            torch.cuda._sleep(10_000_000)
            assert step(x.add_(1)).sum().item() == 2 << 20


def test_a_function_with_streams_of_its_own():
    side = torch.cuda.Stream()

    def forked(x):
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            a = x.sin()
        b = x.cos()
        torch.cuda.current_stream().wait_stream(side)
        return a + b

    agrees(forked, lambda: (randn(64),))


def test_what_was_touched_stays_alive():
    table = {"w": randn(1 << 19)}
    expected, step = table["w"] + 1, agrees(lambda x: x + table["w"], lambda: (randn(1 << 19),))
    table.clear()
    torch.cuda.empty_cache()
    junk = [torch.zeros(1 << 19, device="cuda") for _ in range(8)]
    same(step(junk[0] + 1), expected)


def on_another_stream(x):
    with torch.cuda.stream(torch.cuda.Stream()):
        return x + 1


UNCAPTURABLE = {
    "aten._local_scalar_dense": lambda x: x * x.sum().item(),
    "aten.nonzero": lambda x: x.nonzero(),
    "aten.index": lambda x: x[x > 0],
    "aten._to_copy": lambda x: x + torch.ones(8).cuda(),
    "aten.rand": lambda x: x * torch.rand(()),
    "": lambda x: x + torch.tensor([1.0] * 8, device="cuda"),
    "at": lambda x: (x + 1, torch.cuda.synchronize()),
    "aten.repeat_interleave": lambda x: x.repeat_interleave((x > 0).long()),
    "aten.mul_": lambda x, count=torch.ones(()): x * count.mul_(2),  # noqa: B008
    "aten.add": on_another_stream,
}


@pytest.mark.parametrize("operator", UNCAPTURABLE)
def test_a_failure_names_its_line_and_leaves_all_usable(operator):
    step, x = hg.graphed(UNCAPTURABLE[operator]), randn(8)
    step(x)
    for _ in range(2):
        with pytest.raises(hg.CaptureError, match=rf"{operator}.* test_pytorch.py:\d+ in .* cannot be captured"):
            step(x)
    assert not torch.cuda.is_current_stream_capturing() and randn(8).isfinite().all()
    agrees(torch.sin, lambda: (randn(8),))
    step = hg.graphed(UNCAPTURABLE[operator], fallback=True)
    with pytest.warns(hg.PerformanceWarning, match="runs eagerly") as caught:
        for _ in range(4):
            step(x)
    assert sum(warning.category is hg.PerformanceWarning for warning in caught) == 1


def test_python_state_is_found():
    state, cache = {"position": 0, "gain": 1.0}, torch.zeros(16, 8, device="cuda")

    def write(x):
        cache[state["position"]] = x
        state["position"] += 1

    step = hg.graphed(write)
    with pytest.raises(hg.CaptureError, match=r"aten.select at test_pytorch.py.* was given \[0, 3\]"):
        for _ in range(CALLS):
            step(randn(8))
    step = agrees(lambda x: (x + 1, x * state["gain"]), lambda: (randn(8),), check=True)
    state["gain"] = 2.0
    with pytest.raises(hg.CaptureError, match=r"result\[1\] differs"):
        step(randn(8))


def test_a_kernel_from_outside_the_dispatcher(cupy):
    bump = cupy.RawKernel('extern "C" __global__ void bump(float* y) { y[threadIdx.x] += 1; }', "bump")
    counter = torch.zeros(8, device="cuda")

    def function(x, default_stream=False):
        parts = [x * gain for gain in range(6)]
        with cupy.cuda.ExternalStream(0 if default_stream else torch.cuda.current_stream().cuda_stream):
            for tensor in (counter, parts[2]):
                bump((1,), (8,), (tensor.data_ptr(),))
        return parts[2] + counter

    step = hg.graphed(function)
    for count in range(1, CALLS):
        same(step(x := randn(8)), x * 2 + 1 + count)
    assert step.variants[0].lanes > 1
    step(x, True)
    with pytest.raises(hg.CaptureError):
        step(x, True)


@torch.no_grad()
def test_compiled_branches_get_lanes():
    weights = [randn(128, 128) for _ in range(4)]
    compiled = torch.compile(lambda x: sum((x @ w).relu() @ w for w in weights))
    (variant,) = agrees(compiled, lambda: (randn(16, 128),)).variants
    assert "us with lanes" in variant.lanes_note and "x" in variant.rebound
    assert any(node.origin.operator.startswith("triton_") for node in variant.graph.nodes)


@pytest.mark.filterwarnings("ignore::hipgraphs.PerformanceWarning")
@pytest.mark.parametrize("max_graphs", [64, 8])
@torch.no_grad()
def test_memory_stays_flat_over_many_shapes(max_graphs):
    model, marks = nn.Sequential(nn.Linear(256, 2048), nn.GELU(), nn.Linear(2048, 256)).cuda(), []
    step = hg.graphed(model, max_graphs=max_graphs)
    for count in range(1000):
        x = randn(8 * (1 + count // 10 % 50), 256)
        same(step(x), model(x)) if count % 10 == 9 else step(x)
        if count in (499, 999):
            gc.collect()
            marks.append(torch.cuda.memory_reserved())
    assert marks[1] <= marks[0] + (22 << 20) and len(step.graphs) == min(50, max_graphs)


def program(seed, *inputs):
    choices, values = random.Random(seed), [*inputs]
    for _ in range(40):
        a, b = choices.choice(values), choices.choice(values)
        made = choices.choice(
            [
                lambda a, b: a + b, lambda a, b: (a @ b).tanh(), lambda a, b: a.t(), lambda a, b: a.clone(),
                lambda a, b: a.mul_(0.5), lambda a, b: a.add_(b.sin()), lambda a, b: a.copy_(b.cos()),
                lambda a, b: (a[3:9].neg_(), a)[1], lambda a, b: torch.cat([a[:8], b[8:]]), lambda a, b: a.softmax(0),
                lambda a, b: a.sort(0).values, lambda a, b: a * b.sum(0), lambda a, b: torch.mul(a.abs(), 0.9, out=b),
                lambda a, b: a + torch.rand_like(a), lambda a, b: (a[:, 1].zero_(), a.cumsum(1))[1],
            ]
        )(a, b)  # fmt: skip
        values = [*choices.sample(values, min(len(values), 6)), made]
    return values[-3:], values[-1][2:5, ::2]


@pytest.mark.parametrize("first", range(0, 48, 8))
def test_random_programs_with_views_writes_and_aliases(first):
    for seed in range(first, first + 8):
        step, starts = hg.graphed(program), [random.Random(seed + n).choice([0, 0, 5, 16, 32]) for n in range(3)]
        for count in range(5):
            memory, outcomes = randn(48, 16), []
            for function, own in ((step, memory.clone()), (program, memory)):
                torch.manual_seed(count)
                outcomes.append((function(seed, *(own[start : start + 16] for start in starts)), own))
            same(*outcomes)
        assert step.hits == 2 and "other results" not in repr(step), step
