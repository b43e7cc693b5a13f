import numpy as np
import pandas as pd
import pytest

from nbflow.model.signature import digest


@pytest.mark.parametrize("kind", [list, np.array, pd.Index, pd.array, pd.Series, pd.DataFrame, pd.Categorical])
def test_a_change_in_the_middle_of_a_long_setting_changes_its_digest(kind):
    values = [f"v{n}" for n in range(5000)]
    changed = [*values[:2500], "other", *values[2501:]]
    assert digest(kind(values)) == digest(kind(values)) != digest(kind(changed))
