from threadpoolctl import threadpool_info, threadpool_limits

from inion.core.parallel import limit_blas_threads, parallel_map


def get_thread_counts():
    return [library["num_threads"] for library in threadpool_info()]


def test_overlapping_limits_leave_callers_thread_count():
    with limit_blas_threads():  # loads every library
        pass
    with threadpool_limits(2, "blas"):
        before, first, second = get_thread_counts(), limit_blas_threads(), limit_blas_threads()
        first.__enter__(), second.__enter__()
        first.__exit__(None, None, None), second.__exit__(None, None, None)
        assert get_thread_counts() == before


def test_results_keep_their_order():
    with threadpool_limits(2, "blas"):
        assert parallel_map(abs, range(0, -20, -1)) == list(range(20))
