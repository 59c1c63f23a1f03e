"""What a process appends reaches the batches once, and the folder and the sample stay small."""

from __future__ import annotations

import json
from pathlib import Path

import pytest
from lockstep import calls, journal
from lockstep.collect import Collector
from lockstep.formulas import Formulas
from lockstep.lower import lower
from lockstep.watch import sampling


def append(to: journal.Journal, number: int, size: int = 4) -> None:
    call = {"op": "op", "step": number, "args": [{"tensor": f"key{number}"}]}
    to.append({"call": call}, {f"key{number}": calls.Blob("U8", (size,), bytes([number]) * size)})


def drain(collector: Collector, folder: Path) -> list[int]:
    """The first byte of each call's tensor."""
    found = []
    while collector.collect(final=True):
        (path,) = folder.glob("*.safetensors")
        file = calls.File(path)
        found += [file.blobs[call["args"][0]["tensor"]].data[0] for call in file.calls]
        path.unlink()
    return found


def test_a_record_is_read_only_when_it_is_whole(tmp_path: Path) -> None:
    writer, collector = journal.Journal(tmp_path), Collector(tmp_path)
    append(writer, 1)
    append(writer, 2)
    (segment,) = tmp_path.glob("journal/*.0")
    whole = segment.read_bytes()
    segment.write_bytes(whole[:-1])
    assert drain(collector, tmp_path) == [1]
    segment.write_bytes(whole)
    assert drain(collector, tmp_path) == [2]


def test_a_full_folder_stops_the_writer(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setattr(journal, "FOLDER_BYTES", 8 << 20)
    monkeypatch.setattr(journal, "PATIENCE_SECONDS", 0)
    writer, collector = journal.Journal(tmp_path), Collector(tmp_path)
    with pytest.raises(journal.Full):
        for number in range(12):
            append(writer, number, 1 << 20)
    assert drain(collector, tmp_path) == list(range(8))
    append(writer, 9, 1 << 20)
    del writer
    assert drain(collector, tmp_path) == [9]
    assert not list(tmp_path.glob("journal/*"))


def test_a_collective_that_lacks_a_rank_is_unknown(tmp_path: Path) -> None:
    writer, piece = journal.Journal(tmp_path), {"0": calls.Blob("F32", (1,), bytes(4))}
    writer.append({"gives": "a", "member": 0, "members": 2}, piece)
    head = {"op": "c10d.allreduce_.default", "types": "f32", "source": "a.py:1", "step": 1}
    writer.append({"gets": "a", "members": 2, "claims": [("output", "0", [0, 1])], **head}, piece)
    assert drain(Collector(tmp_path), tmp_path) == []
    (case,) = json.loads((tmp_path / "all.counts.json").read_text())["cases"]
    assert case["unknown"] == 1 and "not all of its ranks" in case["why"]


def test_sampling_takes_all_at_first_and_never_stops() -> None:
    sampler, taken = sampling.Sampler(), []
    signature = sampler.find("one")
    while signature.count < 1_000_000:
        signature.count = max(signature.due, signature.count + 1)
        taken.append(signature.count)
        sampler.charge(signature, sampler.limit(False))
    assert taken[:10_000] == list(range(1, 10_001))
    assert len(taken) < 25_000 and taken[-1] - taken[-100] < 40_000
    for key in range(3 * sampling.SIGNATURES_KEPT):
        sampler.find(key)
    assert len(sampler.recent) <= sampling.SIGNATURES_KEPT


def test_a_remembered_formula_is_the_one_that_lowering_gives(tmp_path: Path) -> None:
    writer = calls.Writer()
    a, b, c = ({"tensor": writer.put(calls.Blob("F32", (1,), bytes([n] * 4)))} for n in range(3))
    for args, alpha in [([a, b], 1), ([b, a], 1), ([a, a], 1), ([c, b], 1), ([a, b], 2)]:
        writer.add({"op": "aten.sub.Tensor", "args": args, "kwargs": {"alpha": alpha}, "result": c})
    writer.save(tmp_path / "calls")
    file, formulas = calls.File(tmp_path / "calls"), Formulas()
    for call in file.calls:
        assert json.loads(formulas.text(call, file)) == json.loads(json.dumps(lower(call, file)))
