"""What `graphed` does with PyTorch only on an NVIDIA GPU: captures, streams, rebinding, lanes and memory."""

import copy
import gc
import random
import re
import subprocess
import sys
import threading

import pytest

import hipgraphs as hg
from hipgraphs.frameworks.graphs import runner

torch = pytest.importorskip("torch")
nn = torch.nn
pytestmark = [pytest.mark.cuda, pytest.mark.filterwarnings("error::hipgraphs.CaptureWarning")]
CALLS = 7


@pytest.fixture(autouse=True)
def tuned_at_once(monkeypatch):
    monkeypatch.setattr(runner, "HOT", 1)


def randn(*shape, **options):
    return torch.randn(*shape, device="cuda", **options)


def same(found, expected):
    torch.testing.assert_close(found, expected, rtol=0, atol=0, equal_nan=True)


def agrees(function, new_inputs, **options):
    """Results are compared only at the end, so each must have outlived the later calls."""
    step, inputs = hg.graphed(function, **options), [new_inputs() for _ in range(CALLS)]
    found = [step(*given) for given in inputs]
    same(found, [function(*given) for given in inputs])
    assert step.hits >= 2 and "other results" not in repr(step) and "could not" not in repr(step), step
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
dist.destroy_process_group()
"""


def test_a_collective_runs_as_python_and_its_group_can_be_destroyed(tmp_path):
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


@pytest.mark.parametrize("extra_synchronize", ["at the beginning", "at a random operator"])
def test_the_synchronize_that_later_versions_make_in_a_capture(extra_synchronize, monkeypatch):
    """PyTorch 2.12 and 2.13 wait for the default stream as a capture begins, and 2.14 and 2.15 at its first draw."""
    from hipgraphs.frameworks.pytorch import observer

    begin, run, waits = torch.cuda.CUDAGraph.capture_begin, observer.Observer.run, []

    def wait(now):
        waits.extend([torch.cuda.default_stream().synchronize()] if now else [])

    first = extra_synchronize == "at the beginning"
    monkeypatch.setattr(torch.cuda.CUDAGraph, "capture_begin", lambda *a, **k: (begin(*a, **k), wait(first)))
    monkeypatch.setattr(
        observer.Observer, "run", lambda s, op, *a: (wait(not first and op.operator.draws), run(s, op, *a))[1]
    )
    step, found = hg.graphed(nn.functional.dropout), []
    for function in (step, nn.functional.dropout):
        torch.manual_seed(0)
        found.append([function(randn(64)) for _ in range(CALLS)])
    same(*found)
    assert waits and step.hits == 4, step


def test_other_threads_use_the_default_stream_and_draw_while_graphs_are_made():
    stop, errors = threading.Event(), []

    def work():
        while not stop.is_set():
            try:
                (randn(8) + torch.ones(8).cuda()).sum().item()
            except RuntimeError as error:
                errors.append(error)

    (thread := threading.Thread(target=work)).start()
    try:
        steps = [hg.graphed(function) for function in (lambda x: x @ x, nn.functional.dropout) * 4]
        found = [step(torch.ones(8, 8, device="cuda")).max().item() for step in steps for _ in range(5)]
    finally:
        stop.set()
        thread.join()
    assert not errors and set(found) == {8, 2} and steps[0].hits == 2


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

    step = hg.graphed(forked)
    for x in [randn(64) for _ in range(CALLS)]:
        same(step(x), x.sin() + x.cos())


def on_another_stream(x):
    with torch.cuda.stream(torch.cuda.Stream()):
        return x + 1


UNCAPTURABLE = {
    "aten._local_scalar_dense": lambda x: x * x.sum().item(),
    "aten.nonzero": lambda x: x.nonzero(),
    "aten.index": lambda x: x[x > 0],
    "aten._to_copy": lambda x: x.cpu().cuda(),
    "aten.rand": lambda x: x * (torch.rand(()) < 2),
    "synchronize|Device": lambda x: (x + 1, torch.cuda.synchronize())[0],
    "aten.repeat_interleave": lambda x: x.repeat_interleave((x > 0).long()),
    "changes": lambda x, count=torch.ones(()): x * (count.mul_(2) > 0),  # noqa: B008
    "Stream": on_another_stream,
    "aten.linalg_eig|_linalg_eig": lambda x: torch.linalg.eigvalsh(x.diag()),
}


@pytest.mark.parametrize("reason", UNCAPTURABLE)
def test_what_no_graph_can_do_is_named_and_leaves_all_usable(reason):
    function, x = UNCAPTURABLE[reason], randn(8)
    step = hg.graphed(function)
    found = [step(x) for _ in range(CALLS)]
    torch.cuda.synchronize()
    same(found, [function(x)] * CALLS)
    assert not step.hits and re.search(reason, str(step)), step
    assert not torch.cuda.is_current_stream_capturing() and randn(8).isfinite().all()
    agrees(torch.sin, lambda: (randn(8),))


def test_tritons_kernels():
    triton = pytest.importorskip("triton")
    from tests.frameworks.triton_kernels import add

    def function(x):
        y, z = torch.empty_like(x), x.cos()
        add[lambda meta: (triton.cdiv(len(x), meta["BLOCK"]),)](x.sin(), y, 2.0, BLOCK=64)
        return y * z

    (variant,) = agrees(function, lambda: (randn(256),)).variants
    assert "x" in variant.rebound and any(node.origin.operator == "triton.add" for node in variant.graph.nodes)


def test_transforms_outlive_their_plans():
    step = agrees(lambda x: torch.fft.fft(x).abs(), lambda: (randn(4, 10007),))
    torch.cuda.synchronize()
    torch.backends.cuda.cufft_plan_cache.clear()
    for size in range(3001, 3009):
        torch.fft.fft(randn(4, size))
    same(step(x := randn(4, 10007)), torch.fft.fft(x).abs())


@pytest.mark.parametrize("dropout", [0.0, 0.1])
@pytest.mark.parametrize("kind", ["attention", "half attention", "convolution", "LSTM"])
def test_the_backward_passes_of_libraries(kind, dropout):
    makers = {
        "attention": lambda: nn.TransformerEncoderLayer(64, 2, 64, dropout, batch_first=True),
        "convolution": lambda: nn.Sequential(nn.Conv1d(16, 16, 3), nn.BatchNorm1d(16), nn.Dropout(dropout)),
        "LSTM": lambda: nn.LSTM(64, 64, batch_first=True),
    }

    def gradients(model, wrap):
        step, found = wrap(model), []
        torch.manual_seed(0)
        for _ in range(CALLS):
            model.zero_grad()
            with torch.autocast("cuda", enabled=kind.startswith("half")):
                results = [step(randn(4, 16, 64)) for _ in range(2)]
            sum((y[0] if kind == "LSTM" else y).float().sin().sum() for y in results).backward()
            found.append([p.grad for p in model.parameters()])
        backward = [variant for variant in getattr(step, "variants", ()) if "backward" in variant.key]
        assert step is model or (backward and all(variant.hits and variant.rebound for variant in backward)), step
        return found

    model = makers[kind.split()[-1]]().cuda()
    twin = copy.deepcopy(model)
    if kind == "LSTM":
        twin.flatten_parameters()
    tolerance = 5e-2 if kind.startswith("half") else 1e-3
    torch.testing.assert_close(
        gradients(model, hg.graphed), gradients(twin, lambda f: f), rtol=tolerance, atol=tolerance
    )


@pytest.mark.parametrize("default_stream", [False, True])
def test_a_kernel_from_outside_the_dispatcher_runs_once_a_call(cupy, default_stream):
    bump = cupy.RawKernel('extern "C" __global__ void bump(float* y) { y[threadIdx.x] += 1; }', "bump")
    counter = torch.zeros(8, device="cuda")

    def function(x):
        with cupy.cuda.ExternalStream(0 if default_stream else torch.cuda.current_stream().cuda_stream):
            bump((1,), (8,), (counter.data_ptr(),))
        return x + counter

    step = hg.graphed(function)
    for count in range(1, CALLS):
        same(step(x := randn(8)), x + count)


@torch.no_grad()
def test_compiled_branches_get_lanes():
    weights = [randn(128, 128) for _ in range(4)]
    compiled = torch.compile(lambda x: sum((x @ w).relu() @ w for w in weights))
    (variant,) = agrees(compiled, lambda: (randn(16, 128),)).variants
    assert "us with lanes" in variant.lanes_note and "x" in variant.rebound
    assert any(node.origin.operator.startswith("triton_") for node in variant.graph.nodes)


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


def program(script, *inputs):
    values = [*inputs]
    for first, second, kind, dropped in script:
        a, b = values[first % len(values)], values[second % len(values)]
        made = (
            [
                lambda a, b: a + b, lambda a, b: (a @ b).tanh(), lambda a, b: a.t(), lambda a, b: a.clone(),
                lambda a, b: a.mul_(0.5), lambda a, b: a.add_(b.sin()), lambda a, b: a.copy_(b.cos()),
                lambda a, b: (a[3:9].neg_(), a)[1], lambda a, b: torch.cat([a[:8], b[8:]]), lambda a, b: a.softmax(0),
                lambda a, b: a.sort(0).values, lambda a, b: a * b.sum(0), lambda a, b: torch.mul(a.abs(), 0.9, out=b),
                lambda a, b: a + torch.rand_like(a), lambda a, b: (a[:, 1].zero_(), a.cumsum(1))[1],
            ][kind % 15]
        )(a, b)  # fmt: skip
        values = [*(value for at, value in enumerate(values) if at != dropped % 9), made]
    return values[-3:], values[-1][2:5, ::2]


@pytest.mark.parametrize("first", range(0, 48, 8))
def test_random_programs_with_views_writes_and_aliases(first):
    for seed in range(first, first + 8):
        step, starts = hg.graphed(program), [random.Random(seed + n).choice([0, 0, 5, 16, 32]) for n in range(3)]
        choices = random.Random(seed)
        script = tuple(tuple(choices.randrange(900) for _ in range(4)) for _ in range(40))
        for count in range(5):
            memory, outcomes = randn(48, 16), []
            for function, own in ((step, memory.clone()), (program, memory)):
                torch.manual_seed(count)
                outcomes.append((function(script, *(own[start : start + 16] for start in starts)), own))
            same(*outcomes)
        assert step.hits == 2 and "other results" not in repr(step), step


def test_an_operator_that_waits_unseen_is_named_with_its_line():
    def function(x):
        return x.masked_fill(x > 0, x.mean())

    step = hg.graphed(function)
    for x in [randn(8) for _ in range(CALLS)]:
        torch.testing.assert_close(step(x), function(x))
    assert f"aten.masked_fill at test_pytorch.py:{function.__code__.co_firstlineno + 1} in function" in str(step)
