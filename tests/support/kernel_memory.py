from nbflow.workspace import cache, cache_files


def forget_cache():
    """Forget all that the cache holds in this process, as a new kernel would."""
    cache._held.clear()
    cache._read_columns.clear()
    cache_files._pinned.clear()
