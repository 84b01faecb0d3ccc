"""What the lessons claim, by lesson number."""

# Run after a lesson's last cell. Where there is one, an independent answer is the reference.
CLAIMS = {
    "02": """
        texts = {path.stem: path.read_text("utf-8") for path in paths}
        assert index["knuth"] == [name for name, text in texts.items() if "knuth" in text.lower()]
        box.value = "leap & year"
        assert "calendar" in results.value
        for word in ("os", "utf8"):
            box.value = word
            assert int(results.value.split()[0]) > 0
        box.value = "os.path"
        assert "cannot be in the index" in results.value
        box.value = "Knuth & heap"
        assert results.value == "1 found: heapq", results.value
        box.value = "knuth & ("
        assert "found:" not in results.value and results.value
    """,
    "03": """
        assert "queue" in imported_by["heapq"]
        assert vector_of["bugs.python.org"]
    """,
    "04": """
        import statistics
        truth = statistics.mean(row["temp_max"] for row in rows if row["weather"] == "sun")
        assert all(abs(mean - truth) < 1e-9 for mean in right)
        assert abs(wrong[-1] - truth) > 0.1
        assert cells == dict(pairs.collect()) and table["leap"]
    """,
    "05": """
        import itertools
        assert list(latitudes) == sorted(by_latitude.keys())
        assert max(load(plain)) > 3300 and max(load(salted)) < 1300
        for year, longest in dry_spells:
            rain = [day["precipitation"] > 0 for day in weather if day["date"].startswith(year)]
            assert longest == max(len(list(run)) for wet, run in itertools.groupby(rain) if not wet)
    """,
    "06": """
        assert sorted(purchases) == sorted(people.join(orders)) == sorted(named)
        assert both.count() == seattle.count() == san_francisco.count()
        assert np.allclose(dense(powers[16]), np.linalg.matrix_power(dense(powers[1]), 16))
        assert np.ptp(dense(powers[16]), axis=0).max() < 0.05
    """,
    "07": """
        import networkx
        import numpy as np
        graph = networkx.DiGraph(dict(links.collect()))
        walk = np.linalg.matrix_power(networkx.google_matrix(graph, alpha=0.85), 128)
        truth = dict(zip(graph, walk[0]))
        assert ranks.count() == len(truth)
        assert sum(abs(rank - truth[page]) for page, rank in ranks) < 0.005
        owners = np.array([nearest(point, history[-2]) for point in points])
        assert np.allclose(history[-1], [np.array(points)[owners == i].mean(0) for i in range(6)])
    """,
    "09": """
        assert lines.map(len).sum() == mr.load("source:asyncio").map(len).sum() == before
        assert mr.load("log:all").collect() == ["monday", "tuesday", "wednesday", "next monday"]
    """,
    "11": """
        known = weather[sheet.precipitation.notna() & (weather.date != "2014-07-19")]
        truth = (known.temp_max - known.temp_min).groupby(
            [known.date.dt.month, known.precipitation > 0]
        ).mean().unstack()
        assert abs(months.to_numpy() - truth.to_numpy()).max() < 1e-9
        assert (months.wet < months.dry).all()
        assert on_dask.equals(answer)
        assert len(Path("swings.csv").read_text().splitlines()) == 1 + len(answer) == 25
        swings.count()
        assert mr.last_job().summary.reused
    """,
    "12": """
        numbered = combinations(enumerate(chosen), 2)
        assert set(exact) == {(i, j) for (i, a), (j, b) in numbered if similar(a, b)}
        assert approximate <= set(exact) and len(approximate) >= 0.85 * exact.count() > 0
        assert all(r == g and r * q == 2 * len(chosen) for g, (r, q) in costs.items())
        assert rate == BANDS < (n - 1) / (size - 1)
    """,
}

# Cells, by id, that are run once more after the whole lesson: the set-up, which must take nothing
# away from later cells, and second kills.
OUT_OF_TURN = {
    "02": ["cell-1"],
    "08": ["cell-5", "cell-10"],
    "09": ["cell-10", "cell-10", "cell-7", "cell-1"],
    "11": ["cell-1"],
}
