"""Probes in files and objects as people keep them: each gives the same probes as a clean array, or says why not."""

import csv
import json
import os
import stat
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

import modeldeed
from modeldeed import datafiles
from modeldeed.committing import WeakerMarkWarning
from modeldeed_protocol.errors import BadInput
from support.commands import refusal, run

PROBES = (np.random.default_rng(0).integers(-4000, 4000, (60, 3)) / 16).astype(np.float32)
NAMES = np.array(["cat", "dog", "émeu"])[np.arange(60) % 3]
FRAME = pd.DataFrame(PROBES, columns=["a", "b", "c"])
LABELLED = FRAME.assign(label=NAMES)
CLEAN = LABELLED.to_csv(index=False, float_format="%.4f")


def written(name, text):
    Path(name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return Path(name)


def saved(name, save):
    save(name)
    return name


def json_lines(rows):
    return written("p.jsonl", "".join(json.dumps(row) + "\n" for row in rows))


FORMS = {
    "npy": lambda: saved("p.npy", lambda path: np.save(path, PROBES)),
    "npz": lambda: saved("p.npz", lambda path: np.savez(path, x=PROBES, y=NAMES)),
    "csv": lambda: written("p.csv", CLEAN),
    "csv without a header": lambda: written("p.CSV", FRAME.to_csv(index=False, header=False)),
    "csv with pandas' defaults": lambda: written("p.csv", pd.DataFrame(PROBES).to_csv()),
    "csv with numbered columns": lambda: written("p.csv", pd.DataFrame(PROBES).to_csv(index=False)),
    "savetxt": lambda: saved("p.txt", lambda path: np.savetxt(path, PROBES, header="a b c")),
    "parquet": lambda: saved("p.parquet", LABELLED.set_axis(np.arange(60) ** 2).to_parquet),
    "parquet of lists": lambda: saved("p.parquet", pd.DataFrame({"x": list(PROBES), "y": NAMES}).to_parquet),
    "json lines of records": lambda: json_lines(LABELLED.to_dict("records")),
    "json lines of lists": lambda: json_lines(PROBES.tolist()),
    "json lines of x and y": lambda: json_lines({"x": row, "y": 1} for row in PROBES.tolist()),
    "frame": lambda: FRAME,
    "frame with labels": lambda: LABELLED,
    "frame of nullable types": lambda: FRAME.convert_dtypes(),
    "lists": PROBES.tolist,
    "tensor": lambda: torch.tensor(PROBES, requires_grad=True),
    "list of tensors": lambda: list(torch.tensor(PROBES, requires_grad=True)),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_probes(form):
    assert np.array_equal(modeldeed.commit(FORMS[form](), 10, "mark").probes, PROBES)


EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")
UNTIDY = {
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "decimal commas": EUROPEAN,
    "quoted decimal commas": LABELLED.to_csv(index=False, decimal=","),
    "byte-order mark": "\ufeff" + CLEAN,
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "blank rows": "\n" + CLEAN.replace("\n", "\n\n,,,\n"),
    "title": "Probes for release 7, final\n\n" + CLEAN,
    "padded title": "Probes;;;\nExported;2031;;\n" + EUROPEAN,
    "units": CLEAN.replace("\n", "\ncm,kg,s,name\n", 1),
    "spaces and empty last cells": CLEAN.replace(",", " , ").replace("\n", ",,\n"),
    "everything": "\ufeffsep=;\r\nProbes, final\r\n;;;\r\n" + EUROPEAN.replace("\n", "\r\n\r\n"),
}


@pytest.mark.parametrize("kind", UNTIDY)
def test_an_untidy_table_reads_like_a_clean_one(kind):
    data = datafiles.read(written("p.csv", UNTIDY[kind]))
    assert data.inputs.dtype == np.float32 and np.array_equal(data.inputs, PROBES)
    assert data.labels.tolist() == NAMES.tolist()


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("p.csv", "a,b\n1.5,2\n3,\n4,5\n", "line 3 of p.csv, column 'b', is empty"),
        ("p.csv", "a,b\n1.5,2\n3,NaN\n", "line 3 .* NaN"),
        ("p.csv", "1.5,oops\n3,4\n5,6\n", "line 1 of p.csv, column 2, has 'oops'"),
        ("p.csv", "a,b\n1.5,2\n3,4,5\n6,7\n", "line 3 of p.csv has 3 cells"),
        ("p.csv", "a;b\n1,234;2\n5,678;3\n", "1,234 in line 2 .* thousands"),
        ("p.csv", "a;b\n1.234;2\n5.678;3\n", "1.234 in line 2 .* thousands"),
        ("p.csv", 'a,b\n0.5,"1,200.5"\n1.5,3\n', "1,200.5 in line 2 .* thousands"),
        ("p.csv", "0,1,2\n5,3,2\n7,1,1\n", "may be a header or a row"),
        ("p.csv", "a,b,species\n1.5,2,cat\n3,4,dog\n", "'species', has 'cat'.*--label-column"),
        ("p.csv", "a,label,target\n1.5,2,1\n3,4,0\n", "may be 'label' or 'target'"),
        ("p.csv", CLEAN.encode("utf-16"), "not UTF-8"),
        ("p.csv", "a,label\n", "no rows"),
        ("p.parquet", "PAR1", "not a whole Parquet"),
        ("p.jsonl", "[1, 2]\n[3, 4\n", "line 2 of p.jsonl is not JSON"),
        ("p.jsonl", "[1, 2]\n[3]\n", r"line 2 .* shape \(1,\)"),
        ("p.txt", "What is the capital of Peru?\nName three birds, please.\nSay it twice\n", "prompts"),
        ("p.jsonl", '{"prompt": "Hello"}\n{"prompt": "Goodbye"}\n', "prompts"),
        ("p.xlsx", "PK", "CSV, Parquet"),
    ],
)
def test_a_table_that_is_wrong_or_ambiguous_is_refused_with_the_cause(name, content, message):
    with pytest.raises(BadInput, match=message):
        modeldeed.commit(written(name, content), 10, "mark")
    assert modeldeed.list_deeds() == {}


def test_a_coordinate_called_y_is_an_input_and_large_whole_numbers_keep_their_digits():
    data = datafiles.read(written("p.csv", "id,x,y\n7,1700000001,2\n9,3,4\n"))
    assert (data.inputs.tolist(), data.labels) == ([[1700000001, 2], [3, 4]], None)
    assert "'id'" in data.notes[0]


def test_examples_are_put_in_the_order_of_the_probes_columns(home):
    modeldeed.commit(FRAME, ["cat", "dog", "émeu", *"abcdefg"], "mark", examples=LABELLED[["label", "c", "a", "b"]])
    calibration = np.load(home.path / "vault" / "mark" / "calibration.npz")
    assert np.array_equal(calibration["inputs"], PROBES) and calibration["labels"][:4].tolist() == [0, 1, 2, 0]


@pytest.mark.parametrize(
    "text",
    ["0\n1\n2\n", "label\n0.0\n1.0\n2.0\n", "Labels of May\nindex;label\n0;0\n1;1\n2;2\n", ",y\n5,0\n3,1\n9,2\n"],
)
def test_labels_come_from_a_file_of_their_own(text):
    with pytest.warns(WeakerMarkWarning):
        assert modeldeed.commit(PROBES[:3], 3, "mark", labels=written("l.csv", text)).labels.tolist() == [0, 1, 2]


@pytest.mark.parametrize(
    ("text", "message"),
    [("index,label\n0,0\n2,1\n1,2\n", "out of order"), ("index,label\n0,\n1,\n2,\n", "line 2 of l.csv has no label")],
)
def test_labels_that_may_not_line_up_are_refused(text, message):
    with pytest.raises(BadInput, match=message):
        modeldeed.commit(PROBES[:3], 3, "mark", labels=written("l.csv", text))


@pytest.mark.parametrize(
    ("rows", "options", "message"),
    [
        (FRAME, "--classes 10 --labels short.txt", "60 probes, and labels of shape (2,)"),
        (FRAME.iloc[[*range(60), 7]], "--classes 10", "probes 7 and 60 are the same"),
        (FRAME.where(FRAME.a != FRAME.a[4]).fillna("NaN"), "--classes 10", "line 6 of p.csv, column 'a', holds NaN"),
        (FRAME, "--classes 1", "2 to"),
        (FRAME[:30], "--classes 10", "give at least 42"),
    ],
)
def test_the_command_refuses_before_anything_is_registered(home, rows, options, message):
    rows.to_csv("p.csv", index=False)
    written("short.txt", "0\n1\n")
    assert message in refusal("commit", "p.csv", "--name", "mark", *options.split())
    assert modeldeed.list_deeds() == {}


def test_answers_and_probes_are_written_as_private_files_whatever_was_there():
    FRAME.assign(species=NAMES).to_csv("p.csv", index=False)
    written("answers.csv", "old").chmod(0o666)
    before = os.umask(0)
    try:
        options = "--label-column species --classes 10 --name mark --answers answers.csv --inputs p.npy"
        run("commit", "p.csv", *options.split())
    finally:
        os.umask(before)
    assert [stat.S_IMODE(Path(name).stat().st_mode) for name in ("answers.csv", "p.npy")] == [0o600, 0o600]
    rows = list(csv.reader(Path("answers.csv").read_text().splitlines()))
    assert rows == [["index", "label"], *([str(n), str(one)] for n, one in enumerate(modeldeed.load("mark").labels))]
    assert np.array_equal(np.load("p.npy"), PROBES)


def test_no_label_is_a_formula_to_a_spreadsheet_and_all_read_back():
    labels = ["=1+1", "+x", "-x", "@x", "a;=1+1", "a,b", 'say "x"', "émeu", "007"]
    datafiles.write_answers(Path("a.csv"), np.array(labels))
    text = Path("a.csv").read_text()
    assert text.startswith("\ufeffindex,label")
    for separator in ",;":
        cells = [cell for row in csv.reader(text.splitlines(), delimiter=separator) for cell in row]
        assert not [cell for cell in cells if cell.startswith(tuple("=+-@"))]
    assert datafiles.read_labels(Path("a.csv"), datafiles.Data(PROBES)).tolist() == labels
