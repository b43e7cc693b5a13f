import datetime as dt
import random
from decimal import Decimal
from uuid import UUID

import pandas as pd
import pytest

from nbflow.core.errors import DataError, WorkspaceError
from nbflow.tables.hashing import cell
from nbflow.workspace import deltas
from nbflow.workspace.home import find_home
from nbflow.workspace.locks import StateLocks
from nbflow.workspace.state import StateStore
from tests.support.columns import random_column


@pytest.fixture
def store():
    return StateStore(find_home())


def offer(store, table, key=("id",), **options):
    locks = StateLocks(store, "run")
    try:
        return deltas.offer_changes(store, "f", "s", table, key=key, locks=locks, **options)
    finally:
        locks.release()


def deliver(store, table, **options):
    found = offer(store, table, **options)
    assert store.save("run", [found.offer] if found.offer else []) == []
    return found.delta


def rows(ids, dtype=None, v=0):
    return pd.DataFrame({"id": pd.Series(ids, dtype=dtype), "v": v})


@pytest.mark.parametrize("seed", range(6))
def test_whatever_befalls_the_runs_a_clean_one_makes_the_receiver_equal_the_source(store, seed):
    rng = random.Random(seed)
    source, receiver, saved, marked = dict.fromkeys(range(60), 0), {}, {}, set()
    for turn in range(30):
        for key in rng.choices(range(70), k=rng.choice([0, 2, 2, 20])):
            source[key] = rng.randrange(2)
        if rng.random() < 0.2:
            source = dict.fromkeys(source, turn)
        for key in rng.choices(range(70), k=rng.choice([0, 0, 3])):
            source.pop(key, None)
        table = rows(list(source), rng.choice(["int64", "float64", "Int32", object]), list(source.values()))
        table = table.sample(frac=1, random_state=turn)
        deletions = turn == 29 or rng.random() < 0.5
        found = offer(store, table, deletions=deletions)
        passed, gone = list(table.id[found.delta.passed]), list(found.delta.deleted.id)
        assert set(passed) == {key for key in source if key in marked or saved.get(key) != source[key]}
        assert sorted(gone) == (sorted((saved.keys() | marked) - source.keys()) if deletions else [])
        assert found.delta.new == len(source.keys() - saved.keys())

        marked |= {*passed, *gone}
        outcome = "clean" if turn == 29 else rng.choice(["clean", "clean", "rejects", "dies"])
        doubtful = {key for key in passed + gone if outcome != "clean" and rng.random() < 0.3}
        for key in passed + gone:
            if key not in doubtful or rng.random() < 0.5:
                receiver[key] = source.get(key)
        if found.offer and outcome != "dies":
            store.save("run", [found.offer.less([rows(list(doubtful))])])
            for key in {*passed, *gone} - doubtful:
                marked.remove(key)
                saved[key] = source.get(key)
            saved = {key: value for key, value in saved.items() if value is not None}
        assert store.states()[["keys", "unsaved"]].to_numpy().tolist() == [[len(saved), len(marked)]]
    assert {key: value for key, value in receiver.items() if value is not None} == source


@pytest.mark.parametrize("seed", range(4))
def test_keys_of_any_type_are_matched_and_come_back_as_the_types_change(store, seed):
    rng, last = random.Random(seed), set()
    for _ in range(25):
        values, column = random_column(rng, 6)
        distinct = {cell(value): place for place, value in enumerate(values) if value is not None}
        delta = deliver(store, pd.DataFrame({"id": column.iloc[list(distinct.values())]}), deletions=True)
        assert (delta.new, delta.changed) == (len(distinct.keys() - last), 0), column.dtype
        assert sorted(map(cell, delta.deleted.id)) == sorted(last - distinct.keys()), column.dtype
        last = set(distinct)


@pytest.mark.parametrize("seed", range(4))
def test_absent_keys_survive_beside_keys_of_other_types(store, seed):
    rng, known = random.Random(seed), set()
    for _ in range(15):
        values, column = random_column(rng, 6)
        distinct = {cell(value): place for place, value in enumerate(values) if value is not None}
        delta = deliver(store, pd.DataFrame({"id": column.iloc[list(distinct.values())]}))
        assert (delta.new, delta.changed) == (len(distinct.keys() - known), 0), column.dtype
        known |= distinct.keys()
    assert sorted(map(cell, deliver(store, pd.DataFrame(), deletions=True).deleted.id)) == sorted(known)


@pytest.mark.parametrize(
    "ids",
    [
        pd.Series([1, 2**63 - 1]),
        pd.Series([1, 2], dtype="Int16"),
        pd.Series(["001", "002"]),
        pd.Series(pd.date_range("2024-01-01", periods=2, tz="Europe/Oslo")),
        pd.Series(pd.period_range("2024-01", periods=2, freq="M")),
        pd.Series([dt.date(2024, 1, 1), dt.date(2024, 1, 2)]),
        pd.Series([Decimal("1.0"), Decimal("1.10")]),
        pd.Series([UUID(int=1), UUID(int=2)]),
        pd.Series(["a", ("b", 1)]),
        pd.Series(["a", "\ud800"], dtype=object),
    ],
    ids=lambda ids: ascii(ids[1]),
)
def test_deleted_keys_have_the_type_of_the_key(store, ids):
    table = pd.DataFrame({"region": "EU", "id": ids})
    assert list(deliver(store, table, key=["region", "id"], deletions=True).deleted.dtypes) == list(table.dtypes)
    deleted = deliver(store, table[:1], key=["region", "id"], deletions=True).deleted
    assert list(deleted) == ["region", "id"]
    assert (deleted.id.dtype, list(deleted.id)) == (ids.dtype, [ids[1]])


def test_a_state_larger_than_one_blob_is_cut_into_parts(store):
    table = rows([f"{n}{'x' * 100_000}" for n in range(deltas.PART_BYTES // 100_000 + 5)])
    deliver(store, table)
    assert len(store.file.rows("SELECT 1 FROM ledgers")) == 2
    assert deliver(store, table).unchanged == len(table)


def test_an_offer_of_every_key_is_saved_without_being_written_again(store):
    for value in range(3):
        made = offer(store, rows(range(50), v=value)).offer
        [marks] = store.file.rows("SELECT * FROM ledgers ORDER BY rowid DESC LIMIT 1")
        assert store.save("run", [made]) == store.save("run", [made]) == []
        assert store.file.rows("SELECT * FROM ledgers") == [marks]
        assert deliver(store, rows(range(50), v=value)).unchanged == 50
        assert deliver(store, rows([7], v=-1)).changed == 1
        assert store.states()[["keys", "unsaved"]].to_numpy().tolist() == [[50, 0]]


def test_keys_that_an_offer_leaves_out_stay_saved_or_marked(store):
    offer(store, rows([1, 2]))
    deliver(store, rows([2, 3]))
    deliver(store, rows([3, 4], v=1))
    delta = offer(store, rows([1, 2])).delta
    assert (list(delta.passed), delta.offered_again) == ([True, False], 1)


def test_lost_marks_are_not_saved_as_an_empty_state(store):
    made = offer(store, rows([1])).offer
    with store.file.writing() as db:
        db.execute("DELETE FROM ledgers")
    with pytest.raises(WorkspaceError, match="is damaged"):
        store.save("run", [made])


def test_no_value_is_stored(store):
    deliver(store, rows(["the-key"], v="the-value"))
    stored = store.file.path.read_bytes()
    assert b"the-key" in stored and b"the-value" not in stored


def test_only_looking_creates_nothing(store, tmp_path):
    found = deltas.offer_changes(store, "f", "s", rows([1]), key=["id"], locks=None)
    assert (found.delta.new, list(tmp_path.iterdir())) == (1, [])


def test_an_offer_is_not_saved_once_another_run_has_offered_something_else(store):
    first = offer(store, rows([1], v=1)).offer
    offer(store, rows([1], v=2))
    offer(store, rows([1], v=1))
    assert "was not saved" in store.save("run", [first])[0]
    assert offer(store, rows([1], v=1)).delta.new == 1


def test_an_offer_is_still_saved_after_another_run_has_offered_the_same(store):
    first = offer(store, rows([1])).offer
    offer(store, rows([1]))
    assert store.save("run", [first]) == []
    assert offer(store, rows([1])).delta.unchanged == 1


def test_saving_an_offer_again_does_not_save_its_rejected_rows(store):
    made = offer(store, rows([1, 2])).offer
    assert "without 1 rejected row" in store.save("run", [made.less([rows([2.0])])])[0]
    store.save("run", [made])
    assert list(offer(store, rows([1, 2])).delta.passed) == [False, True]


@pytest.mark.parametrize("rejected", [rows([2]).rename(columns={"id": "ID"}), rows([2, 9]), rows(["2"]), rows([None])])
def test_nothing_is_saved_if_a_rejected_row_has_no_offered_key(store, rejected):
    made = offer(store, rows([1, 2])).offer
    assert "have keys that it did not pass on (id)" in store.save("run", [made.less([rejected])])[0]
    assert offer(store, rows([1, 2])).delta.new == 2


def test_another_key_starts_afresh_and_so_does_going_back(store):
    deliver(store, rows([1]))
    assert offer(store, rows([1]), key=["id", "v"]).old_key == ["id"]
    assert deliver(store, rows([1])).new == 1


def test_another_key_is_refused_where_it_would_hide_deletions(store):
    deliver(store, rows([1]), key=["id", "v"])
    assert deliver(store, rows([1]), key=["v", "id"], deletions=True).unchanged == 1
    with pytest.raises(DataError, match=r"kept by the key \['id', 'v'\], not \['id'\].*reset_state"):
        offer(store, rows([1]), deletions=True)


@pytest.mark.parametrize(
    "damage",
    [
        "UPDATE ledgers SET data = zeroblob(length(data)) WHERE rowid = (SELECT min(rowid) FROM ledgers)",
        "DELETE FROM ledgers WHERE rowid = (SELECT max(rowid) FROM ledgers)",
    ],
)
def test_a_damaged_state_is_refused_until_it_is_reset(store, damage):
    deliver(store, rows([1]))
    offer(store, rows([2]))
    with store.file.writing() as db:
        db.execute(damage)
    with pytest.raises(WorkspaceError, match=r"'s' of 'f' is damaged.*reset_state\('f'\)"):
        offer(store, rows([1]))
    store.reset("f")
    assert deliver(store, rows([1])).new == 1
