"""A program that runs a graph for `Session`. It does not import PyTorch, and so starts quickly."""

import os
import pickle
import resource
import sys
from typing import Any


def _session(library: str, graph: bytes, folder: str) -> Any:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.register_custom_ops_library(library)
    options.add_session_config_entry("session.model_external_initializers_file_folder_path", folder)
    return onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])


def main() -> None:
    """Answers a tuple by loading that graph, and a dict by running that request."""
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # Nothing that a library prints may get between the answers.
    session: Any = None
    answer: Any
    while True:  # At the end of the input, this fails.
        message = pickle.load(sys.stdin.buffer)
        try:
            if isinstance(message, tuple):
                session = None  # Two sessions would take twice the memory.
                session, answer = _session(*message), []
            else:
                answer = session.run(None, message)
        except Exception as error:
            answer = str(error)
        pickle.dump(answer, answers)
        answers.flush()


if __name__ == "__main__":
    main()
