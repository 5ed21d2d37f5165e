"""Mailboxes."""

import threading
from concurrent.futures import FIRST_COMPLETED, wait

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from loomc.runtime import LoomError, Pool
from tests.runtime.kernels import random_words


def test_mailbox_send_recv_without_the_host(pool, device, step, monkeypatch):
    sender, receiver = (pool.boot(globals_size=8, precision="u32") for _ in range(2))
    data, box = random_words(8), pool.mailbox(8, 2)
    sender.globals[:] = data
    sender.dispatch(step, 3, 1, groups=1)
    chain = sender.build()
    with monkeypatch.context() as patch:
        patch.setattr(device._backend, "_read", None)
        patch.setattr(device._backend, "_write", None)
        chain.launch()
        box.send(sender.globals[2:7])
        chain.launch()
        assert box.receive(receiver.globals[1:]) == 5
    assert receiver.globals.numpy().tolist() == [0, *(data * 3 + 1)[2:7], 0, 0]


def test_mailbox_fifo_order_round_the_ring(pool):
    sender, receiver, box = pool.boot(globals_size=10), pool.boot(globals_size=55), pool.mailbox(10, 3)
    filled = 0
    for n in range(1, 11):
        sender.globals[:] = n
        box.send(sender.globals[:n])
        while box.depth > (2 if n < 10 else 0):
            filled += box.receive(receiver.globals[filled:])
    assert_array_equal(receiver.globals, np.repeat(np.arange(1, 11), np.arange(1, 11)))
    assert box.sent == 10


@pytest.mark.parametrize("timeout", [0, 0.01])
def test_mailbox_overflow_and_empty_recv(plain, timeout):
    made, box = plain.boot(globals_size=3), plain.mailbox(1, 2)
    made.globals[:] = [1, 2, 3]
    with pytest.raises(TimeoutError, match="empty"):
        box.receive(made.globals, timeout)
    box.send(made.globals[0:1], timeout)
    box.send(made.globals[1:2], timeout)
    with pytest.raises(TimeoutError, match="full"):
        box.send(made.globals[2:3], timeout)
    box.receive(made.globals[2:], timeout)
    assert (made.globals.numpy().tolist(), box.depth, box.sent) == ([1, 2, 1], 1, 2)


def test_mailbox_multi_vm(pool, cores):
    pool.threads, box, count = 4, pool.mailbox(8, 3), 25

    def produce(number):
        made = pool.boot(globals_size=8)
        for n in range(count):
            made.globals[:] = 1000 * number + n
            box.send(made.globals, 60)

    futures, inbox = [pool.submit(produce, number) for number in range(4)], pool.boot(globals_size=32 * count)
    for n in range(4 * count):
        box.receive(inbox.globals[8 * n :], 60)
    assert [each.result(60) for each in futures] == [None] * 4
    messages = inbox.globals.numpy().reshape(-1, 8)
    assert (messages == messages[:, :1]).all()
    for number in range(4):
        assert_array_equal(messages[messages[:, 0] // 1000 == number, 0], 1000 * number + np.arange(count))


def test_mail_copies_can_run_on_a_worker(plain, reference, monkeypatch):
    plain.threads, made, box = 1, plain.boot(globals_size=2), plain.mailbox(1, 1)
    made.globals[:] = [5, 0]
    threads, copy = [], reference._backend._copy
    monkeypatch.setattr(reference._backend, "_copy", lambda *args: (threads.append(threading.get_ident()), copy(*args)))
    futures = [plain.submit(box.send, made.globals[:1]), plain.submit(box.receive, made.globals[1:])]
    assert [each.result(60) for each in futures] == [None, 1]
    assert made.globals.numpy().tolist() == [5, 5]
    assert len(threads) == 2 and threading.get_ident() not in threads


def test_a_circular_wait_is_detected(plain, cores):
    plain.threads = 2
    a, b = plain.boot(globals_size=1), plain.boot(globals_size=1)
    to_a, to_b = plain.mailbox(1, 1, senders=[b]), plain.mailbox(1, 1, senders=[a])
    futures = {
        plain.submit(to_a.receive, a.globals): (to_b, a),
        plain.submit(to_b.receive, b.globals): (to_a, b),
    }
    (victim,), (survivor,) = wait(futures, 60, FIRST_COMPLETED)
    with pytest.raises(LoomError, match="deadlock"):
        victim.result()
    box, sender = futures[victim]
    box.send(sender.globals)
    assert survivor.result(60) == 1


def test_a_wait_ends_when_the_senders_or_the_mailbox_close(plain):
    plain.threads, sender, room = 1, plain.boot(globals_size=1), plain.boot(globals_size=1).globals
    box = plain.mailbox(1, 1, senders=[sender])
    with pytest.raises(ValueError, match="not one of the mailbox's senders"):
        box.send(room)
    box.send(sender.globals)
    sender.close()
    assert box.receive(room) == 1
    with pytest.raises(LoomError, match="every sender"):
        box.receive(room)
    orphan = plain.mailbox(1, 1)
    blocked = plain.submit(orphan.receive, room)
    orphan.close()
    with pytest.raises(LoomError, match="mailbox is closed"):
        blocked.result(60)


def test_what_does_not_fit_is_refused(plain, native):
    made, box = plain.boot(globals_size=8), plain.mailbox(4, 1)
    for wrong, message in ((made.globals, "1 to 4 words, not 8"), (made.globals[:0], "not 0")):
        with pytest.raises(ValueError, match=message):
            box.send(wrong)
    with pytest.raises(TypeError, match="a loom's words"):
        box.send([1.0])
    with Pool(native) as other, pytest.raises(ValueError, match="different devices"):
        box.send(other.boot(globals_size=1).globals)
    with pytest.raises(ValueError, match="slots must be at least 1"):
        plain.mailbox(4, 0)
    box.send(made.globals[:4])
    with pytest.raises(ValueError, match="takes 4 words, and there is room for 3"):
        box.receive(made.globals[5:])
    assert box.depth == 1
