from pathlib import Path

import pytest

from flray.errors import StorageError
from flray.state import checkpoint
from flray.tasks.scores import CLASSIFICATION
from flray.tracking.spool import Spool
from flray.tracking.summary import summarize


def commit(spool, *rounds):
    spool.commit([{"round": round} for round in rounds], checkpoint.dumps({"round": rounds[-1]}))


def reopened(spool):
    """The round that a new process would resume after, and the rounds that it would see."""
    again = Spool(spool.folder)
    content = again.rewind()
    return content and checkpoint.loads(content)["round"], [r["round"] for r in again.records()]


@pytest.fixture
def spool(tmp_path):
    spool = Spool(tmp_path / "cell")
    spool.rewind()
    for rounds in ((1,), (2, 3), (4, 5)):
        commit(spool, *rounds)
    return spool


def test_two_checkpoints_are_kept_and_the_newer_resumes(spool):
    assert len(list(spool.folder.glob("checkpoint-*"))) == 2
    assert reopened(spool) == (5, [1, 2, 3, 4, 5])
    assert [record["round"] for record in spool.records(after=3)] == [4, 5]


def test_a_damaged_checkpoint_falls_back_to_the_one_before_and_then_to_the_start(spool):
    older, newer = sorted(spool.folder.glob("checkpoint-*"))
    newer.write_bytes(newer.read_bytes()[:-1] + b"!")
    assert reopened(spool) == (3, [1, 2, 3])
    older.write_bytes(b"")
    assert reopened(spool) == (None, [])


def test_rounds_past_the_checkpoint_and_a_torn_line_are_taken_back(spool):
    with (spool.folder / "rounds.jsonl").open("a") as journal:
        journal.write('{"round": 6}\n{"rou')
    assert reopened(spool) == (5, [1, 2, 3, 4, 5])


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs the device that is always full")
def test_a_full_disk_is_a_clear_error_and_harms_nothing(spool):
    (spool.folder / "checkpoint-0000006.partial").symlink_to("/dev/full")
    with pytest.raises(StorageError, match="No space left on device"):
        commit(spool, 6)
    assert [record["round"] for record in spool.records()] == [1, 2, 3, 4, 5]
    assert reopened(spool) == (5, [1, 2, 3, 4, 5])


def test_a_packed_spool_resumes_elsewhere_unless_it_is_behind_or_damaged(spool, tmp_path):
    spool.pack(packed := tmp_path / "a.zip")
    (broken := tmp_path / "b.zip").write_bytes(packed.read_bytes()[:100])
    elsewhere = Spool(tmp_path / "elsewhere")
    for each in (packed, broken):
        elsewhere.unpack(each)
    assert reopened(elsewhere) == (5, [1, 2, 3, 4, 5])
    commit(spool, 6)
    spool.unpack(packed)
    assert reopened(spool)[0] == 6


def test_the_summary_worked_by_hand():
    records = [
        {
            "round": round,
            "time": 0,
            "final": {"diverged": False},
            "clients": [{"malicious": True, "norm": 1.0}],
            "metrics": {
                "seconds/round": 2.0,
                "accuracy": round / 10,
                "skipped": round == 1,
                "attackers/present": 2,
                "attackers/accepted": round % 2,
                "honest/present": 0,
                "honest/accepted": 0,
                "attackers/outnumber_f": round <= 3,
            },
        }
        for round in range(1, 11)
    ]
    summary = summarize(records, CLASSIFICATION)
    assert (summary.scores, summary.flags) == (
        {"accuracy": 1.0},
        ["skipped_rounds", "still_rising"],
    )
    expected = {
        "accuracy": 0.95,
        "attackers_rejected": 14 / 18,  # the first round was skipped
        "share_outnumbered": 0.3,
        "seconds": 20,
    }
    assert {name: summary.totals[name] for name in expected} == pytest.approx(expected)
