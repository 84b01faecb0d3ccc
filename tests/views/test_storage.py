from nbmapreduce.storage.status import ChunkRow, Repair, StoreStatus
from nbmapreduce.storage.volumes.layout import VolumeInfo
from nbmapreduce.views.storage import render_storage, storage_text


def test_trouble_is_shown_in_words_among_many_chunks_and_names_stay_text():
    rows = [ChunkRow(f"{n:016x}", "t", 1, 100, 2, ["0", "1"], []) for n in range(500)]
    rows.append(ChunkRow("feedfeedfeedfeed", "t", 1, 100, 2, ["0"], ["1"]))
    volumes = [
        VolumeInfo("0", "<script>"),
        VolumeInfo("1", "w1"),
        VolumeInfo("2", "w2", state="offline"),
    ]
    status = StoreStatus("<img>", volumes, rows, tags=1, repairs=[Repair(0, "Copied to <b>x")])
    html = render_storage(status)
    assert "feedfeedfeedfeed" in html and "damaged" in html and "offline" in html
    assert html.count("<tr") < 40 and "477 more" in html
    assert "<script>" not in html and "<img>" not in html and "<b>x" not in html
    assert "Chunk feedfeedfeedfeed of 't' is damaged on volume 1." in storage_text(status)
