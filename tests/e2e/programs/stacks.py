"""Parks threads in every kind of frame, and has faulthandler write their stacks to argv[1]."""

import _thread
import asyncio
import faulthandler
import os
import signal
import sys
import threading

parked = []


def park():
    """Whoever sees the thread in `parked` knows that it stays on the last line."""
    lock = threading.Lock()
    lock.acquire()
    return parked.append(threading.get_ident()) or lock.acquire()


def generator():
    yield 1
    yield park()


async def coroutine():
    await asyncio.sleep(0)
    park()


def called_from_c():
    return sorted(
        [1],
        key=lambda _: [park() for _ in "a"],
    )


def größe():
    return 训练()


def 训练():
    try:
        raise ValueError
    except ValueError:
        return Model()


class Model:
    """After some calls, the interpreter has a special way into __init__."""

    def __init__(self, parks=True):
        if parks:
            park()


def warmed_up():
    for step in range(3000):
        Model(step == 2999)


def far_apart():
    """Its lines jump by more than a byte holds, forwards and back."""
    filler = "\n" * 5000 + "        x = x + 1\n" * 300
    source = f"def far(x):\n    for _ in park() if x > 400 else 'a':\n{filler}    far(x)\nfar(0)"
    exec(compile(source, "<far \U0001f680>", "exec"), {"park": park})


def worker(name, rank, *, world_size):
    def uses_both():
        return name, rank, park()

    uses_both()


class Subclass(threading.Thread):
    def run(self):
        vars(self)  # from now on it has a real dictionary
        worker("secret", 3, world_size=70000)


targets = [lambda: list(generator()), lambda: asyncio.run(coroutine()), called_from_c, größe]
threads = [threading.Thread(target=each, name=f"名 {i}") for i, each in enumerate(targets)]
threads += [threading.Thread(target=each, name=each.__name__) for each in (warmed_up, far_apart)]
threads.append(Subclass(name="subclass"))
for thread in threads:
    thread.start()
_thread.start_new_thread(list, (generator(),))
while len(parked) <= len(threads):
    os.sched_yield()
with open(sys.argv[1], "w") as dump:
    print(faulthandler.dump_traceback_later(0.05, True, dump) or "ready") or signal.pause()
