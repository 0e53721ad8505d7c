from pathlib import Path

import numpy as np
import openpyxl
import pytest
from PIL import Image

from hxzoo.data import sources

pytestmark = [pytest.mark.only_on("torch"), pytest.mark.filterwarnings("error::UserWarning")]

CLEAN = "path,label\nimg/a.png,cat\nimg/b.png,dog\nimg/é.png,café\n"
EXPECTED = {"a": ["cat"], "b": ["dog"], "é": ["café"]}


@pytest.fixture
def table(tmp_path):
    (tmp_path / "img").mkdir()
    for name in ("a", "b", "é", "7"):
        Image.new("RGB", (4, 4)).save(tmp_path / "img" / f"{name}.png")

    def write(text, name="labels.csv", encoding="utf-8"):
        (tmp_path / name).write_bytes(text.encode(encoding))
        return tmp_path / name

    return write


def listing(path, *args, **options):
    found = sources.find(path, *args, **options)
    rows = found.labels if found.labels.ndim == 2 else np.eye(len(found.class_names))[found.labels]
    return {
        Path(file).stem: [found.class_names[i] for i in np.flatnonzero(row)]
        for file, row in zip(found.keys, rows, strict=True)
    }


SAVED_AS = {
    "clean": CLEAN,
    "Excel": "\ufeff" + CLEAN.replace("\n", "\r\n") + ",\r\n,\r\n",
    "semicolons": "sep=;\n" + CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "spaces": CLEAN.replace(",", " , ").replace("\n", " \n  \n"),
    "title": "Images\n\nExported by,me\n" + CLEAN,
    "no header": CLEAN.removeprefix("path,label\n"),
    "German header": CLEAN.replace("path,label", "Datei,Klasse"),
    "other columns": ",Class,age,File Name\n0,cat,3,a.png\n1,dog,4,b.png\n2,café,5,é.png\n",
    "joined": CLEAN.replace("img/b", "path,label\nimg/b"),
    "backslashes": CLEAN.replace("img/", ".\\img\\"),
    "another computer": CLEAN.replace("img/", "C:\\Users\\me\\IMG\\").replace(".png", ".PNG"),
    "ids": "image_id,dx\na,cat\nb,dog\né,café\n",
    "macOS accents": CLEAN.replace("é", "e\u0301"),
    "one-hot": "file,cat,dog,café,Notes\na.png,1,0,,ok\nb.png,0.0,1.0e+00,,\né.png,0,0,TRUE,\n",
}


@pytest.mark.parametrize("way", SAVED_AS)
def test_a_table_as_people_save_it(table, way):
    path = table(SAVED_AS[way])
    assert listing(path) == EXPECTED
    assert sources.find(path).labels.ndim == 1


@pytest.mark.parametrize(
    "text",
    [
        "path,label\na.png,cat|dog\nb.png,dog\né.png,\n",
        "path,label\na.png,cat; dog\nb.png,dog\né.png,\n",
        "path;labels\na.png;cat, dog\nb.png;dog\né.png;\n",
        "path,label\na.png,\"['cat', 'dog']\"\nb.png,['dog']\né.png,[]\n",
        "path,label 1,label 2\na.png,cat,dog\nb.png,dog\né.png\n",
        "path,cat,dog\na.png,yes,yes\nb.png,no,yes\né.png,no,no\n",
    ],
)
def test_several_labels_an_image(table, text):
    assert listing(table(text)) == {"a": ["cat", "dog"], "b": ["dog"], "é": []}


def test_repeated_images_get_all_their_labels_and_a_warning(table):
    with pytest.warns(UserWarning, match=r"row 5: \./img/a\.png is listed again"):
        assert listing(table(CLEAN + "./img/a.png,dog\n")) == EXPECTED | {"a": ["cat", "dog"]}


def test_a_comma_may_be_part_of_a_name(table):
    assert listing(table(CLEAN.replace("cat", '"cat, tabby"')))["a"] == ["cat, tabby"]


def test_numbers_keep_their_order_and_columns_can_be_chosen(table):
    path = table("path,grade,old,ill\na.png,10,1,1\nb.png,2.0,0,1\n")
    assert sources.find(path, None, "Grade").class_names == ["2", "10"]
    assert listing(path, None, ["ill", "old"]) == {"a": ["ill", "old"], "b": ["ill"]}
    with pytest.raises(ValueError, match=r"row 2: grade is '10'"):
        listing(path, None, ["ill", "grade"])


def test_splits_share_their_classes(table):
    path = table("path,label,Split\na.png,cat,Train\nb.png,dog,validation\né.png,,test\n")
    assert sources.find(path).labels.tolist() == [0]
    assert sources.find(path, "val").labels.tolist() == [1]
    assert sources.find(path, "test").labels is None
    assert sources.labelled_splits(path) == ["train", "val"]
    assert len(sources.everything(path)) == 3
    table(CLEAN, "train.csv")
    assert sources.find(table("path,label\n7.png,dog\n", "val.csv")).labels.tolist() == [2]


def test_spreadsheets(table):
    path, book = table("", "Labels.XLSX"), openpyxl.Workbook()
    book.active.append(["Notes on the study"])
    sheets = {"Train": [["My study"], [], ["Image", "Label"], ["a.png", 0], [7, 1.0]]}
    sheets["Test"] = [["Label", "Image"], [1, "img/b.png"]]
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(path)
    assert listing(path) == {"a": ["0"], "7": ["1"]}
    assert listing(path, "test") == {"b": ["1"]}
    book["Test"].title = "Old"
    book.save(path)
    with pytest.raises(ValueError, match=r"on the sheets \['Train', 'Old'\]"):
        listing(path)
    with pytest.raises(ValueError, match="cannot be read as a spreadsheet"):
        listing(table(CLEAN, "text.xlsx"))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "lists no images"),
        ("path,label\n", "lists no images"),
        (CLEAN + "7.png,\n", r"row 5: 7\.png has no label"),
        (CLEAN + "7.png,N/A\n", r"row 5: 7\.png has no label"),
        (CLEAN + ",cat\n", "row 5 names no image"),
        (CLEAN + "7.png,Cat\n", "both 'Cat' and 'cat'"),
        (CLEAN + "7.png,cat,dog\n", "row 5, has more cells"),
        (CLEAN + "a.png,dog\n", "row 5: a.png is the same file as row 2"),
        (CLEAN + "other/7.png,cat\n", "row 5: there is no image 'other/7.png'"),
        (CLEAN.replace("cat", '"cat'), "quotation mark"),
        ("path,kind,site\na.png,cat,x\n", r"any of the columns \['kind', 'site'\]"),
        ("path,cat,dog\na.png,1,0\nb.png,0,1\n7.png,-1,1\n", "row 4: cat is '-1'"),
        ("path,cat,dog\na.png,1,0\nb.png,1,\n", "row 3: dog is ''"),
        ("path,cat,dog\na.png,1,0\nb.png,,\n", r"row 3: b\.png has no label"),
        (CLEAN + "7.png,#REF!\n", r"row 5: 7\.png has no label"),
        ("path,label,probability\na.png,cat,0.9\n", "predictions, not the truth"),
        ("left,right,label\na.png,b.png,cat\n", "several columns of files"),
        ("path,label,split\na.png,cat,train\na.png,cat,val\n", "row 3: a.png is in val, but row 2"),
        ("path,label,split\na.png,cat,train\nb.png,cat,\n", "row 3: split is empty"),
    ],
)
def test_an_unclear_table_is_refused_with_its_cause(table, text, message):
    with pytest.raises((ValueError, FileNotFoundError), match=message):
        sources.find(table(text))


@pytest.mark.parametrize(
    ("text", "options", "labels"),
    [
        ("path,x,y,grade\na.png,1,2,low\nb.png,3,4,high", {"label_columns": "grade"}, "low/high"),
        ("path,dx,target\na.png,nevus,0\nb.png,cancer,1", {"label_columns": "target"}, "0/1"),
        ("path,label\na.png,cat; dim\nb.png,cat", {"separator": ";"}, "cat+dim/cat"),
        ("path,label\na.png,cat; dim\nb.png,cat", {"separator": ""}, "cat; dim/cat"),
        ("path;label\na.png;0,5\nb.png;5\n7.png;0", {"separator": ""}, "0,5/5/0"),
        ('path,findings\na.png,"mass, left"\nb.png,clear', {"separator": "|"}, "mass, left/clear"),
        ('path,label\na.png,"cat,toy"\nb.png,cat', {"separator": ","}, "cat+toy/cat"),
        ("Bild,Art\na,cat\nb.png,dog", {"path_column": "Bild"}, "cat/dog"),
        ("Bild,Art\na,cat\nb,dog", {"path_column": "bild"}, "cat/dog"),
        ("old,new,label\na.png,b.png,cat", {"path_column": "new"}, "cat"),
        ("path,label,probability\na.png,cat,0.9", {"label_columns": "label"}, "cat"),
    ],
)
def test_an_error_names_the_option_that_settles_it(table, text, options, labels):
    with pytest.raises(ValueError, match=f"`{next(iter(options))}`"):
        sources.find(table(text))
    assert "/".join(map("+".join, listing(table(text), **options).values())) == labels


def test_a_models_answers_are_no_labels(table):
    answers, cells = "prediction,probability_cat,probability_dog,unfamiliar", "dog,0,1,false"
    assert sources.find(table(f"path,{answers}\na.png,{cells}")).labels is None
    assert listing(table(f"path,kind,{answers}\na.png,'-1,{cells}")) == {"a": ["-1"]}


def test_numbers_as_programs_write_them(table):
    text = "path,label\na.png,1E+00\nb.png,1.0\n7.png,\N{MINUS SIGN}1"
    assert listing(table(text)) == {"a": ["1"], "b": ["1"], "7": ["-1"]}


def test_splits_are_known_by_their_cells_and_share_their_form_of_labels(table):
    path = table("path,label,Teil,phase\na.png,cat|dog,train,venous\nb.png,dog,test,arterial")
    assert sources.find(path).labels.tolist() == [[1, 1]]
    assert sources.find(path, "test").labels.tolist() == [[0, 1]]


def test_a_name_that_fits_two_files_is_refused(table, tmp_path):
    Image.new("RGB", (4, 4)).save(tmp_path / "img" / "a.jpg")
    with pytest.raises(ValueError, match=r"row 2: a could be .*a\.jpg or .*a\.png"):
        sources.find(table("id,label\na,cat\n"))


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_other_encodings_say_how_to_save(table, encoding):
    with pytest.raises(ValueError, match='Save it as "CSV UTF-8"'):
        sources.find(table(CLEAN, encoding=encoding))
