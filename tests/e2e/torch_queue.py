"""Four clients take turns at one queue with blocking pops. Usage: torch_queue.py PORT"""

import sys
from concurrent.futures import ThreadPoolExecutor

from torch.distributed import TCPStore

CONSUMERS, EACH = 4, 1000


def connect():
    return TCPStore("127.0.0.1", int(sys.argv[1]))


def consume():
    store = connect()
    return [int(store.queue_pop("queue")) for _ in range(EACH)]


with ThreadPoolExecutor(CONSUMERS) as pool:
    shares = [pool.submit(consume) for _ in range(CONSUMERS)]
    producer = connect()
    for item in range(CONSUMERS * EACH):
        producer.queue_push("queue", str(item))
    items = sorted(item for share in shares for item in share.result())
assert items == list(range(CONSUMERS * EACH))
print(len(items), "items, each once")
