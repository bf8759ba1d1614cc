"""What `hipgraphs trace` adds to a CUDA program that only replays, or only updates: python -m benchmarks.tracing"""

import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROUNDS = 3
TRACE = [sys.executable, "-m", "hipgraphs", "trace"]
WAYS = {"alone": [], "traced": [*TRACE, "--"], "with --launches": [*TRACE, "--launches", "--"]}
WORK = {"replay": (1, 200_000), "update": (1000, 20)}
"""The kernels in the graph, and the calls made. With one tiny kernel, the launch call is all there is to slow down."""
SOURCE = r"""
#include <chrono>
#include <cstdio>
#include <cstdlib>
__global__ void nothing(int, float*) {}
int main(int, char** words) {
  cudaStream_t stream;
  cudaGraph_t graph;
  cudaGraphExec_t executable;
  cudaGraphExecUpdateResultInfo info;
  cudaStreamCreate(&stream);
  cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal);
  for (int kernel = atoi(words[2]); kernel--;) nothing<<<1, 1, 0, stream>>>(kernel, nullptr);
  cudaStreamEndCapture(stream, &graph);
  if (cudaGraphInstantiate(&executable, graph, 0)) return 1;
  bool replay = *words[1] == 'r';
  auto start = std::chrono::steady_clock::now();
  for (int call = atoi(words[3]); call--;) {
    if (replay ? cudaGraphLaunch(executable, stream) : cudaGraphExecUpdate(executable, graph, &info)) return 1;
  }
  if (cudaStreamSynchronize(stream)) return 1;
  printf("%f", std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
}
"""


def seconds(command):
    """In the calls, and in all the rest."""
    start = time.perf_counter()
    calls = float(subprocess.run(command, capture_output=True, check=True).stdout)
    return calls, time.perf_counter() - start - calls


def main():
    with tempfile.TemporaryDirectory() as folder:
        source, program = Path(folder, "program.cu"), Path(folder, "program")
        source.write_text(SOURCE)
        subprocess.run(["nvcc", "-O2", "-arch=native", source, "-o", program], check=True)
        for work, (kernels, calls) in WORK.items():
            ways = [way for way in WAYS if work == "replay" or "launches" not in way]
            command = [program, work, str(kernels), str(calls)]
            rounds = [[seconds(WAYS[way] + command) for way in ways] for _ in range(ROUNDS)]
            for way, runs in zip(ways, zip(*rounds, strict=True), strict=True):
                each = ", ".join(f"{spent / calls * 1e6:,.3f}" for spent, _ in sorted(runs))
                rest = statistics.median(rest for _, rest in runs)
                print(f"{work} {way:16} {each} us each, and {rest:.2f} s besides", flush=True)


if __name__ == "__main__":
    main()
