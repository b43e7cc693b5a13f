"""No fault loses a row. For the long form: NBFLOW_TEST_FAULTS=200 NBFLOW_TEST_SEED=1 pytest -s on this file."""

import os
import sys

import pytest

if sys.platform != "linux":
    pytest.skip("needs Linux, to find a killed run's kernels and locks", allow_module_level=True)

from tests.support.campaign import KINDS, Broken, Campaign, warm_parent

FAULTS = int(os.environ.get("NBFLOW_TEST_FAULTS", 15))
SEED = int(os.environ.get("NBFLOW_TEST_SEED", 0))


@pytest.fixture(scope="module")
def parent():
    with warm_parent() as started:
        yield started


@pytest.mark.timeout(300 + 10 * FAULTS)
def test_after_any_faults_one_clean_run_delivers_every_row_and_nothing_is_left(parent, tmp_path):
    campaign = Campaign(parent, tmp_path, SEED, notebook_share=0.15)

    campaign.run(FAULTS)

    print(f"\nFaults that struck: {dict(campaign.struck)}\n{dict(campaign.seen)}")
    assert min(campaign.struck[kind] for kind in KINDS) >= FAULTS / len(KINDS)
    assert campaign.seen["runs with a notebook"]


@pytest.mark.parametrize(
    ("flaw", "found"),
    [({"save_after": "ToCsv"}, "lacks the latest version"), ({"direct": True}, "a partial file has the final name")],
    ids=["state saved before the upload", "upload straight to the final name"],
)
def test_the_campaign_catches_an_unsafe_flow(parent, tmp_path, flaw, found):
    with pytest.raises(Broken, match=found):
        Campaign(parent, tmp_path, 0, **flaw).run(40, kinds=["dropped_connection"])
