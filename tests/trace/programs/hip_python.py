"""hip-python, which finds each function with dlsym. Prints the runtime's result for each update."""

import ctypes

from hip import hip

memory, stream = hip.hipMalloc(64)[1], hip.hipStreamCreate()[1]


def captured(nodes):
    hip.hipStreamBeginCapture(stream, hip.hipStreamCaptureMode(0))
    for _ in range(nodes):
        hip.hipMemsetAsync(memory, 0, 64, stream)
    return hip.hipStreamEndCapture(stream)[1]


executable = hip.hipGraphInstantiateWithFlags(captured(2), 0)[1]
for nodes in (2, 3):
    print(int(hip.hipGraphExecUpdate(executable, captured(nodes), (ctypes.c_void_p * 1)())[1]))
