"""Runs every TCPStore operation against the server on a port, and prints each outcome.

Two servers that behave alike print the same. Usage: torch_operations.py PORT
"""

import random
import sys
import threading
import time
from datetime import timedelta

from torch.distributed import PrefixStore, TCPStore

BRIEFLY = timedelta(milliseconds=50)


def connect(**options):
    return TCPStore("127.0.0.1", int(sys.argv[1]), timeout=timedelta(seconds=60), **options)


def show(store, name, *arguments):
    if not hasattr(store, name):
        return print(name, "is not in this PyTorch")
    try:
        outcome = getattr(store, name)(*arguments)
    except RuntimeError as error:
        outcome = type(error).__name__
    if name == "list_keys":
        outcome.sort()
    print(name, repr(arguments)[:80], len(repr(outcome)), repr(outcome)[:400])


def one_client():
    store = connect(world_size=2)
    for call in [
        ("set", "k", "v"),
        ("get", "k"),
        ("set", "", b"\x00\xff"),
        ("get", ""),
        ("set", "k" * 8191, bytes(8 << 20)),
        ("append", "k" * 8191, "past the largest request"),
        ("get", "k" * 8191),
        ("delete_key", "k" * 8191),
        ("set", "n", str(2**63 - 1)),
        ("add", "n", 1),
        ("get", "n"),
        ("multi_set", ["a", "b", "a"], ["1", "2", "3"]),
        ("multi_get", ["a", "b", "a"]),
        ("wait", ["a", "never"], BRIEFLY),
        ("check", ["never"]),
        ("queue_pop", "empty", False),
        ("barrier", "alone", 1),
        ("barrier", "pair", 2, BRIEFLY),
        ("get", "k"),
        ("barrier", "pair", 2),
        ("num_keys",),
        ("list_keys",),
    ]:
        show(store, *call)
    show(PrefixStore("p", store), "add", "n", 0)
    show(connect(), "get", "p/n")
    for text in ("", "abc", "9" * 30, " 12abc"):
        doomed = connect()
        doomed.set("text", text)
        show(doomed, "add", "text", 1)
        show(store, "get", "text")


def random_calls():
    store, draw = connect(), random.Random(1)
    for _ in range(3000):
        key, other = draw.choice("wxyz"), draw.choice("wxyz")
        value, second = (draw.choice(["1", "7", "-2"]) for _ in range(2))
        calls = [
            ("set", key, value),
            ("compare_set", key, draw.choice(["", value]), second),
            ("compare_set", key, "probe", ""),
            ("add", key, draw.randint(-3, 3)),
            ("append", key, draw.choice(["x", "-1", "0x"])),
            ("delete_key", key),
            ("delete_key", other),
            ("check", [key, other]),
            ("multi_set", [key, other], [value, second]),
            ("queue_push", key, value),
            ("queue_pop", key, False),
            ("queue_pop", other, False),
            ("queue_len", key),
            ("list_keys",),
        ]
        call = draw.choice(calls)
        if call[0] == "append":
            store.compare_set(key, "", "5")  # so that it still reads as a number
        show(store, *call)


def wake_ups():
    waiter, writer = connect(), connect()
    for blocking, waking in [
        (("get", "w1"), ("set", "w1", "v")),
        (("get", "w2"), ("add", "w2", 5)),
        (("get", "w3"), ("append", "w3", "v")),
        (("get", "w4"), ("compare_set", "w4", "", "v")),
        (("multi_get", ["w5", "w6"]), ("multi_set", ["w6", "w5"], ["6", "5"])),
        (("queue_pop", "w7"), ("queue_push", "w7", "item")),
        (("barrier", "w8", 2), ("barrier", "w8", 2)),
    ]:
        thread = threading.Thread(target=show, args=(waiter, *blocking))
        thread.start()
        time.sleep(0.05)  # either order gives the same output; this makes the wait likely
        if hasattr(writer, waking[0]):
            getattr(writer, waking[0])(*waking[1:])
        thread.join()


one_client()
random_calls()
wake_ups()
