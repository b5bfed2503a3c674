from itertools import islice

from makaio_adapters.backoff import backoff


def test_delays_double_up_to_the_longest_and_stay_there():
    assert list(islice(backoff(1, 5), 5000)) == [1, 2, 4] + [5] * 4997
    assert next(backoff(9, 5)) == 5


def test_jitter_only_shortens_a_delay_and_does_not_add_up():
    delays = list(islice(backoff(8, 8, jitter=0.25), 1000))
    assert 6 <= min(delays) < max(delays) <= 8
