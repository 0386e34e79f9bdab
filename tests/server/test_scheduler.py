"""Who computes when. The clock here moves only as graphs run."""

import random
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from io import BytesIO
from itertools import pairwise
from types import SimpleNamespace

import pytest
from serving import sentence, talk, wait_until
from starlette.datastructures import FormData, UploadFile

import transcribe_ggml as tg
from transcribe_ggml.decoding.autoregressive import Decoder
from transcribe_ggml.ggml import Backend
from transcribe_ggml.options import TranscribeOptions
from transcribe_ggml.server import scheduler
from transcribe_ggml.server.calls import Call
from transcribe_ggml.server.fields import Fields
from transcribe_ggml.server.pool import ModelPool
from transcribe_ggml.server.scheduler import PATIENCE, TIME_SLICE, Cancelled, Scheduler, Ticket
from transcribe_ggml.server.service import Service
from transcribe_ggml.server.settings import Settings

GRAPH = 1 / 64  # seconds


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=0, monotonic=lambda: clock.now)
    monkeypatch.setattr(scheduler, "time", clock)
    return clock


def run_graph(clock):
    Backend.wait_for_turn()
    clock.now += GRAPH


@pytest.mark.slow
def test_any_number_of_long_requests_with_beams_give_way_to_a_short_one(whisper_bin, clock, monkeypatch):
    model, options = tg.load(whisper_bin, threads=1), TranscribeOptions("en", decoding=tg.Decoding(beam_size=3))
    expected = model._transcribe(sentence(), options)
    service = Service(Settings(), ModelPool(lambda source: model, whisper_bin, []), options)
    shared, graphs, batches, most = Scheduler(lambda seconds: None), [], weakref.WeakSet(), []
    compute, open_batch = Backend._compute, Decoder.open

    def counted(*arguments):
        clock.now += GRAPH
        graphs.append(shared.holder)
        return compute(*arguments)

    def noted(*arguments):
        batches.add(batch := open_batch(*arguments))
        most.append(len(batches))
        return batch

    def request(ticket, data):
        fields = Fields(FormData([("file", UploadFile(BytesIO(data)))]))
        return Call(service, ticket, fields, print).transcribe(options, None)

    monkeypatch.setattr(Backend, "_compute", counted)
    monkeypatch.setattr(Decoder, "open", noted)
    short, *long = (Ticket(shared) for _ in range(7))
    with ThreadPoolExecutor(len(long)) as threads:
        futures = [threads.submit(request, ticket, talk(6)) for ticket in long]
        try:
            wait_until(lambda: graphs and sum(ticket.awaits_batch for ticket in long) == len(long) - 1)
            before = len(graphs)
            assert request(short, sentence()) == expected
            others = [ticket for ticket in graphs[before:] if ticket is not short]
        finally:
            for ticket in long:
                ticket.cancel()
    assert all(isinstance(future.exception(), Cancelled) for future in futures)
    assert len(others) * GRAPH <= 2 * TIME_SLICE and max(most) == 2


def test_long_requests_that_came_just_before_run_no_graph_ahead_of_a_short_one(clock):
    shared, order = Scheduler(lambda seconds: None), []

    def request(seconds):
        with (ticket := Ticket(shared)).turn():
            ticket.between_batches(seconds)
            run_graph(clock)
            order.append(seconds)

    with ThreadPoolExecutor(5) as threads, Ticket(shared).turn():
        for count, seconds in enumerate([25, 25, 120, 120, 3], 1):
            threads.submit(request, seconds)
            wait_until(lambda count=count: len(shared.waiting) == count)
            clock.now += GRAPH
    assert order == [3, 25, 25, 120, 120]


def test_short_requests_starve_no_long_one(clock):
    shared, times = Scheduler(lambda seconds: None), []

    def long():
        with Ticket(shared).turn(3600):
            for _ in range(round(4 * TIME_SLICE / GRAPH)):
                run_graph(clock)
                times.append(clock.now)
        times.append(None)

    def busy():
        while None not in times:
            with Ticket(shared).turn(3):
                run_graph(clock)
                while len(shared.waiting) < 2 and None not in times:  # so that a short one always waits
                    time.sleep(0.001)

    with ThreadPoolExecutor() as threads:
        with Ticket(shared).turn():
            futures = [threads.submit(function) for function in (long, busy, busy)]
            wait_until(lambda: len(shared.waiting) == 3)
        for future in futures:
            future.result()
    ahead = PATIENCE - 3 * scheduler.PATIENCE_PER_SECOND  # the short ones are due a little late too
    assert max(b - a for a, b in pairwise(times[:-1])) == pytest.approx(ahead, abs=4 * GRAPH)


@pytest.mark.parametrize("seed", range(5))
def test_a_random_crowd_ends_with_one_batch_in_each_lane_at_most(clock, seed):
    shared, lanes, finished = Scheduler(lambda seconds: None), [], set()
    tickets, start = [Ticket(shared) for _ in range(12)], threading.Barrier(12)

    def request(number):
        ticket, chance, seconds = tickets[number], random.Random(100 * seed + number), 0
        start.wait()
        with suppress(Cancelled), ticket.turn():
            for _ in range(chance.randrange(1, 5)):
                ticket.between_batches(seconds := seconds + chance.choice([3, 30, 120]))
                run_graph(clock)
                assert ticket.lane not in (lane for lane, other in lanes if not other._cancelled)
                lanes.append(entry := (ticket.lane, ticket))
                try:
                    for _ in range(chance.randrange(60)):
                        run_graph(clock)
                        assert shared.holder is ticket
                        if chance.random() < 0.01:
                            chance.choice(tickets[:4]).cancel()
                finally:
                    lanes.remove(entry)
            finished.add(number)

    with ThreadPoolExecutor(12) as threads:
        list(threads.map(request, range(12)))
    assert finished >= set(range(4, 12)) and not shared.waiting and not shared.holder
