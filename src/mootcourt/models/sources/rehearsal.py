"""Runs a model file once in a process of its own, where a crash or a hang in its runtime does no harm.

That process runs this file as a script, so the top of it imports nothing of ours.
"""

import subprocess
import sys

SECONDS = 60
_MEMORY_BYTES = 2**33


def rehearse(runtime: str, content: bytes) -> None:
    """An ordinary error is left for the caller to meet, and to explain."""
    try:
        done = subprocess.run(
            [sys.executable, "-P", __file__, runtime], input=content, capture_output=True, timeout=SECONDS, check=False
        )
    except subprocess.TimeoutExpired:
        raise ValueError(f"one image takes it over {SECONDS} s") from None
    if done.returncode not in (0, 1):
        raise ValueError(f"it crashes {runtime}, so it is damaged")


def _run_once(runtime: str, content: bytes) -> None:
    import numpy as np

    if sys.platform == "linux":
        import resource

        resource.setrlimit(resource.RLIMIT_DATA, (_MEMORY_BYTES, _MEMORY_BYTES))
    if runtime == "LiteRT":
        from ai_edge_litert.interpreter import Interpreter, OpResolverType

        for kernels in (OpResolverType.AUTO, OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES):
            interpreter = Interpreter(model_content=content, experimental_op_resolver_type=kernels)
            interpreter.allocate_tensors()
            interpreter.invoke()
        return
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    session = onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"])
    (entrance,) = session.get_inputs()
    shape = [size if isinstance(size, int) else 224 if axis else 1 for axis, size in enumerate(entrance.shape)]
    kind = entrance.type.removeprefix("tensor(").removesuffix(")")
    session.run(None, {entrance.name: np.zeros(shape, "float32" if kind == "float" else kind)})


if __name__ == "__main__":
    _run_once(sys.argv[1], sys.stdin.buffer.read())
