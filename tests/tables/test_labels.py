import io
import pickle

import numpy as np
import pandas as pd
import pytest

import thetahat as th
from thetahat import DataError
from thetahat.tables import as_table
from thetahat.tables.cells import respelled

DISTINCT = [
    ["1.1", "1.10", "1.2"],
    ["1", "01"],
    ["1", "1.0"],
    ["1e2", "100"],
    ["F", "N"],
    ["T", "Y"],
    ["yes", "true", "no"],
    ["Y", "yes", "N"],
    ["9007199254740992", "9007199254740993"],
]
REGIONS = [["region", "y"], *([region, n] for n, region in enumerate(["EU", "NA", "AS"] * 10))]


def labels_of(table, name="g"):
    codes, labels = table.levels(name)
    return [labels[code] if code >= 0 else None for code in codes]


@pytest.mark.parametrize("labels", DISTINCT, ids="-".join)
def test_labels_are_text_as_written(labels, from_file):
    cells = [labels[0]] * 250 + labels * 3  # Nothing at the top of the file gives the others away.
    table = from_file([["g", "y"], *([cell, n + 0.5] for n, cell in enumerate(cells))])
    assert labels_of(table) == cells
    assert labels_of(table.take([251])) == [labels[1]]
    assert pickle.loads(pickle.dumps(table.take([251]).column("g"))).levels()[1] == (labels[1],)


@pytest.mark.parametrize("labels", [*DISTINCT, ["1.10"], ["EU", "NA"], ["NA"], ["none"]], ids="-".join)
def test_strings_in_memory_are_labels(labels, from_memory):
    assert labels_of(from_memory({"g": [*labels, None, np.nan]})) == [*labels, None, None]


def test_letters_of_different_pairs_are_no_truth_values():
    assert [as_table(list(pair)).kind("x") for pair in ("FN", "TN", "TF", "YN")] == ["text"] * 2 + ["boolean"] * 2


def test_numbers_that_do_not_clash_are_labelled_by_value(from_file):
    assert from_file([["g", "y"], *[["10.00", 1], ["0.50", 2]] * 15]).levels("g")[1] == ("0.5", "10")
    assert respelled("0.50", ["0.5", "10"]) == "0.5"
    assert respelled("0,50", ["0.5", "10"]) == respelled("50%", ["0.5", "10"]) == "0.5"
    assert respelled("1.100", ["1.1", "1.10"]) == "1.100"


def test_measurements_reach_a_frame_as_numbers_however_they_are_typed():
    assert th.read(io.StringIO("\n".join(["y", "5.0", *map(str, range(40))])))["y"].dtype.kind == "i"


def test_a_rounded_negative_zero_is_zero():
    assert th.read(io.StringIO("y\n0.0\n-0.0\n0.1"))["y"].tolist() == [0, 0, 0.1]


def test_groups_keep_their_labels_in_a_fit():
    text = "plot,y\n" + "".join(f"{plot},{at + n}\n" for at, plot in enumerate(DISTINCT[0]) for n in (0, 1, 5))
    fits = th.fit(io.StringIO(text), "y ~ normal", by="plot")
    assert fits.table["loc"].to_dict() == pytest.approx({"1.1": 2, "1.10": 3, "1.2": 4})


def test_na_among_labels_needs_the_users_word(from_file):
    with pytest.raises(DataError, match=r"'NA' in column 'region'.* na=.NA.* not_na=.NA"):
        from_file(REGIONS).levels("region")
    assert labels_of(from_file(REGIONS, na="NA"), "region")[:3] == ["EU", None, "AS"]
    assert labels_of(from_file(REGIONS, not_na="NA"), "region")[:3] == ["EU", "NA", "AS"]


@pytest.mark.parametrize("options", [{"where": 'region != "EU"'}, {"by": "region"}])
def test_dropping_missing_values_does_not_lose_a_label(options):
    text = "\n".join(f"{region},{y}" for region, y in REGIONS)
    with pytest.raises(DataError, match="not_na"):
        th.fit(io.StringIO(text), "y ~ normal", missing="drop", **options)


def test_quotes_as_r_writes_them_show_that_na_is_missing():
    table = as_table(io.StringIO('"","g","y"\n"1","a",1e-04\n"2",NA,NA\n"3","b",3\n'))
    assert labels_of(table) == ["a", None, "b"]


def test_a_null_that_became_a_string_is_not_taken_for_a_label():
    with pytest.raises(DataError, match="could be a label"):
        as_table(pd.Series(["a", "nan"], name="g")).levels("g")


def test_a_numbering_that_never_repeats_reaches_a_frame_as_written(from_file):
    cells = [f"{block}.{plot}" for block in range(1, 9) for plot in range(1, 13)]
    assert labels_of(from_file([["g", "y"], *([cell, 1.5] for cell in cells)])) == cells


def test_new_rows_can_be_labelled_as_written():
    table = as_table(io.StringIO("g,y\n1.10,2\n1.2,3"))
    assert labels_of(table.as_written(["g"]).take([0])) == labels_of(table.take([0]).as_written(["g"])) == ["1.10"]


def test_a_large_file_is_read_again_for_labels_that_pass_for_measurements(tmp_path):
    cells = [*map(str, range(20_000)), "007"]
    (path := tmp_path / "ids.csv").write_text("g,y\n" + "".join(f"{cell},1\n" for cell in cells))
    table, stale = as_table(path), as_table(path)
    assert labels_of(table) == cells
    path.write_text("g,y\n" + "".join(f"{cell},10\n" for cell in cells[::-1]))
    assert labels_of(stale)[:-1] == cells[:-1]  # It does not take them from another file.
    assert table.levels("g") is table.levels("g")


def test_sodium_is_a_label(from_file):
    assert labels_of(from_file([["g", "y"], *[["Na", 1], ["K", 2]] * 15]))[:2] == ["Na", "K"]


def test_many_distinct_texts_are_read_as_few_are():
    ids, stamps = [f"s{n}" for n in range(6000)], list(pd.date_range("2020", periods=6000, freq="h").astype(str))
    table = as_table({"g": [*ids, "nan"], "t": [*stamps, None]})
    assert (table.kind("g"), table.kind("t")) == ("text", "date")
    assert labels_of(table, "t") == [*stamps, None]
    assert labels_of(as_table({"g": ids}, na="s12"))[11:14] == ["s11", None, "s13"]
    with pytest.raises(DataError, match=r"'nan' in column 'g', row 6001"):
        table.levels("g")


def test_a_file_of_new_rows_that_has_only_one_of_two_like_labels_keeps_its_spelling(tmp_path):
    (tmp_path / "fit.csv").write_text("plot,y\n1.1,1\n1.1,3\n1.10,11\n1.10,13\n")
    (tmp_path / "new.csv").write_text("plot\n1.10\n")
    fit = th.fit(tmp_path / "fit.csv", "y ~ C(plot)")
    assert fit.predict(tmp_path / "new.csv")["estimate"][0] == pytest.approx(12)


@pytest.mark.parametrize("start", range(2**16 - 4, 2**16 + 1))
def test_a_quoted_na_is_seen_where_it_straddles_two_blocks_of_the_search(start):
    head = '"y","g"\n' + '1,"a"\n' * 10_000
    text = head + "2,".rjust(start - len(head), "\n") + '"NA"\n'
    with pytest.raises(DataError, match="could be a label"):
        as_table(io.StringIO(text)).levels("g")
