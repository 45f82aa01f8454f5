"""DOTA's results files, as a folder or one by one."""

import json

import pytest
from helpers import picture, put

import advyolo
from advyolo.core.errors import InputError

RISING = "30 60 70 20 74 24 34 64"
FALLING = "30 24 34 20 74 60 70 64"


@pytest.fixture
def data(tmp_path):
    for stem in ("P0001", "north pier 2"):
        picture(tmp_path / "data" / "images" / f"{stem}.png")
        put(tmp_path / "data" / "labelTxt" / f"{stem}.txt", f"{RISING} ship 0\n{FALLING} small-vehicle 0\n")
    return tmp_path / "data"


def results(folder, task=1, **boxes):
    return [
        put(folder / f"Task{task}_{name}.txt", f"P0001 0.9 {box}\r\nnorth pier 2 0.8 {box}\r\n" if box else "")
        for name, box in boxes.items()
    ]


def test_a_folder_or_its_files_score_by_their_oriented_boxes(data, tmp_path):
    files = results(tmp_path / "right", ship=RISING, small_vehicle=FALLING, helicopter="")
    results(tmp_path / "crossed", ship=FALLING, small_vehicle=RISING)
    results(tmp_path / "half", ship=RISING, small_vehicle="", plane=RISING)
    scores = advyolo.evaluate(data, [*files, tmp_path / "crossed", tmp_path / "half"])
    assert {name: scores[name]["map"] for name in scores} == {"right": 1, "crossed": 0, "half": 0.5}


def test_each_task_in_a_folder_is_a_result(data, tmp_path):
    results(tmp_path / "run", ship=FALLING, small_vehicle=RISING)
    results(tmp_path / "run", 2, ship="30 20 74 64", small_vehicle="30 20 74 64")
    scores = advyolo.evaluate(data, tmp_path / "run")
    assert {name: scores[name]["map"] for name in scores} == {"run-Task1": 0, "run-Task2": 1}


def test_a_class_is_not_scored_as_never_found_for_a_forgotten_or_misnamed_file(data, tmp_path):
    ships, _ = results(tmp_path / "run", ship=RISING, small_vehicle=FALLING)
    with pytest.raises(InputError, match=r"Task1_small_vehicle\.txt: was not given"):
        advyolo.evaluate(data, ships)
    assert advyolo.evaluate(data, ships, class_map="small-vehicle=")["run"]["map"] == 1
    results(tmp_path / "other", ship=RISING, car=FALLING)
    with pytest.raises(InputError, match=r"'car'.*'small-vehicle'"):
        advyolo.evaluate(data, tmp_path / "other")


@pytest.mark.parametrize(
    ("task", "row"), [(1, "P0001 0.9 30 20 74 64"), (2, f"P0001 0.9 {RISING}"), (1, f"P0001 {RISING} 0.9")]
)
def test_a_row_of_another_form_is_refused(data, tmp_path, task, row):
    put(tmp_path / "run" / f"Task{task}_ship.txt", row)
    with pytest.raises(InputError, match=r"_ship\.txt, line 1: expected"):
        advyolo.evaluate(data, tmp_path / "run")


def test_a_real_scene_scores_as_the_same_detections_in_cocos_form(real, tmp_path):
    (label_file,) = (real / "dota" / "labelTxt").iterdir()
    labels = [line.split() for line in label_file.read_text().splitlines()[2:]]
    rows = []
    for index, fields in enumerate(labels[::2]):
        corners = [float(value) + index % 4 for value in fields[:8]]
        rows.append(
            {"image_id": label_file.stem, "category_name": fields[8], "poly": corners, "score": 1 / (1 + index)}
        )
    for name in ("ship", "harbor"):
        lines = [[row["image_id"], row["score"], *row["poly"]] for row in rows if row["category_name"] == name]
        put(tmp_path / "dota" / f"Task1_{name}.txt", "".join(" ".join(map(str, line)) + "\n" for line in lines))
    scores = advyolo.evaluate(real / "dota", [tmp_path / "dota", put(tmp_path / "coco.json", json.dumps(rows))])
    assert 0.05 < scores["dota"]["map"] == scores["coco"]["map"] < 0.9
