import pytest


@pytest.fixture(params=["in memory", "from disk"])
def resume(request):
    def resume(flow, run, *arguments, **options):
        return flow.run(*arguments, resume=run if request.param == "in memory" else run.id, **options)

    return resume
