"""Runs each way of opening a context in a process of its own, under the probe, and prints the probe's records."""

import json
import multiprocessing
import os
import sys
import threading
import traceback

import stand_in_cuda
import torch

from auditor.probe.memory import cuda_contexts


def first_call():
    stand_in_cuda.allocate()  # the stray
    torch.cuda.set_device(1)


def after_a_query():
    torch.cuda.current_device()
    stand_in_cuda.allocate()  # the stray
    torch.cuda.set_device(1)


def named_device():
    torch.cuda.set_device(1)
    stand_in_cuda.allocate()
    stand_in_cuda.allocate(0)  # the stray
    stand_in_cuda.allocate(0)


def library_thread():
    torch.cuda.set_device(1)
    thread = threading.Thread(target=stand_in_cuda.allocate)
    thread.start()  # the stray
    thread.join()


def thread_that_initialises():
    thread = threading.Thread(target=stand_in_cuda.allocate)
    thread.start()  # the stray
    thread.join()


def compiled_model():
    torch.cuda.set_device(1)
    assert torch.compile(lambda x: x * 2, backend="eager", fullgraph=True)(torch.ones(1)).item() == 2
    stand_in_cuda.allocate(0)  # the stray


def outside_torch():
    torch.cuda.set_device(1)
    torch.ones(1)
    stand_in_cuda.contexts.add(0)
    torch.ones(1)


def own_profiler():
    def profiler(*_):
        pass

    sys.setprofile(profiler)
    named_device()
    assert sys.getprofile() is profiler


def no_cuda():
    torch.ones(1).sum()
    cuda_contexts.checkpoint()
    assert (stand_in_cuda.questions, torch.cuda.is_initialized()) == ([], False)


def forked_worker():
    torch.cuda.set_device(1)
    if not (child := os.fork()):
        stand_in_cuda.questions.clear()
        torch.ones(1)
        cuda_contexts.checkpoint()
        os._exit(bool(stand_in_cuda.questions))
    assert os.waitpid(child, 0)[1] == 0


def record(name):
    records = []

    def emit(kind, **fields):
        stack = [
            {"path": at.filename, "line": at.lineno, "function": at.name, "user": at.filename == __file__}
            for at in traceback.extract_stack()[:-1]
        ]
        records.append({"kind": kind, "thread": threading.current_thread().name, "stack": stack, **fields})

    stand_in_cuda.install(["first", "second"])
    cuda_contexts.install(torch, emit, [{"name": "torch.cuda.set_device"}])
    globals()[name]()
    cuda_contexts.checkpoint()
    print(json.dumps([name, records]), flush=True)


for name in sys.argv[1:]:
    process = multiprocessing.get_context("fork").Process(target=record, args=(name,))
    process.start()
    process.join()
