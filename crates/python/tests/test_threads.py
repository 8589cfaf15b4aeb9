"""The GIL, Ctrl-C, threads and forks."""

import multiprocessing
import os
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from recoflow import ALS


def test_another_thread_runs_during_fit_and_can_interrupt_it(ratings):
    model, process = ALS(rank=12).fit(ratings), psutil.Process()
    endless = ALS(rank=512, solver="exact", iterations=100_000, threads=1)

    def interrupt(began):
        while time.process_time() < began + 0.5:
            time.sleep(0.01)
        os.kill(os.getpid(), signal.SIGINT)

    threads = process.num_threads()
    interrupter = threading.Thread(target=interrupt, args=[time.process_time()])
    with pytest.raises(KeyboardInterrupt):
        interrupter.start()
        endless.fit(ratings)
    interrupter.join()
    deadline = time.monotonic() + 60
    while process.num_threads() > threads:
        assert time.monotonic() < deadline, "training goes on"
        time.sleep(0.01)
    assert ALS(rank=12).fit(ratings).recommend_all().equals(model.recommend_all())


def test_threads_share_a_model(ratings, model):
    fresh = ALS(rank=12).fit(ratings)

    def lists(model, id):
        return [model.recommend(id)[0].tolist(), model.similar_items(id)[0].tolist(), model.explain(id, 1)]

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(lambda id: lists(fresh, id), range(200))) == [lists(model, id) for id in range(200)]


def test_a_forked_process_can_train_and_list(ratings, model):
    def everything():
        lists = [model.recommend(1), model.recommend(1, allow=range(99)), model.recommend_from([1, 2])]
        lists += [model.similar_items(1), ALS(rank=4).fit(ratings).recommend(1)]
        return [ids.tolist() for ids, _ in lists], model.recommend_all().to_pylist()

    def child():
        assert everything() == expected

    expected = everything()
    process = multiprocessing.get_context("fork").Process(target=child, daemon=True)
    process.start()
    process.join(120)
    assert process.exitcode == 0
