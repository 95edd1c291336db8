import json

import pytest

from episoded.analysis.findings import (
    InvalidAnalysisError,
    analysis_json,
    list_faults,
    load_analysis,
    write_report,
)
from episoded.schemas.errors import InputError
from tests.support.findings import PUBLISHED_SCHEMA, match, report_of


@pytest.fixture
def report():
    return report_of(match("a", "critical"), match("b", "high", caused_by=("a",)), match("é"))


@pytest.fixture
def document(report):
    return json.loads(analysis_json(report))


def test_every_fault_is_listed_at_once(document):
    document |= {"workflow": "Not Kebab", "extra": 1, "priority_order": [2, 1, 9]}
    document["findings"][0]["priority_score"] = 99
    document["findings"][1]["category"] = "typo"
    document["findings"][2]["cascades_to"] = [7]
    del document["findings"][2]["title"]
    expected = [
        "extra",
        "findings[1].category",
        "findings[2].title",
        "workflow",
        "finding 3",
        "cascade_graph",
        "finding 1",
        *["priority_order"] * 3,
    ]
    assert sorted(fault.split(":")[0] for fault in list_faults(document)) == sorted(expected)


@pytest.mark.parametrize(
    ("index", "change", "fault"),
    [
        (2, {"id": 2}, "id 2 is used more than once"),
        (2, {"id": 5}, "from 1 to 3"),
        (0, {"cascades_from": 2}, "cycle"),
        (2, {"cascades_from": 1}, "leaves it out"),
        (2, {"cascades_from": 8}, "not a finding"),
        (1, {"cascades_from": None}, "cascades_from is not 1"),
    ],
)
def test_ids_and_links_must_agree(document, index, change, fault):
    document["findings"][index] |= change
    assert fault in "\n".join(list_faults(document))


@pytest.mark.parametrize("value", [None, True, "1", 1.5, [[]], [None], {"a": {}}])
def test_whatever_the_published_schema_refuses_is_refused(document, value):
    for holder in (document, document["findings"][0]):
        for key, kept in list(holder.items()):
            holder[key] = value
            assert list_faults(document) or PUBLISHED_SCHEMA.is_valid(document), key
            holder[key] = kept


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_an_analysis_reads_back_however_it_was_saved(report, tmp_path, encoding):
    path = write_report(report, tmp_path)[0]
    text = path.read_text().replace("\n", "\r\n").replace('"id": 1,', '"id": 1.0,')
    path.write_bytes(text.encode(encoding))
    assert load_analysis(path) == report.analysis


@pytest.mark.parametrize("content", [b"", b"[]", b"{", b"\xff\x00\xfe", b"[" * 100_000], ids=range(5))
def test_a_file_that_is_no_analysis_is_refused(tmp_path, content):
    (tmp_path / "a.json").write_bytes(content)
    with pytest.raises(InvalidAnalysisError, match="JSON"):
        load_analysis(tmp_path / "a.json")


def test_writing_does_not_follow_a_link_out_of_the_folder(report, tmp_path):
    (tmp_path / "out").mkdir()
    (tmp_path / "precious").write_text("kept")
    (tmp_path / "out" / "nightly-build-analysis.md").symlink_to(tmp_path / "precious")
    written = write_report(report, tmp_path / "out")
    assert (tmp_path / "precious").read_text() == "kept"
    assert sorted((tmp_path / "out").iterdir()) == sorted(written)
    with pytest.raises(InputError, match="Cannot write"):
        write_report(report, tmp_path / "precious")
