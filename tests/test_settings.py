"""One settings class gives a command's options, its keywords and its words."""

import inspect
import os
import pydoc
import shlex
import subprocess
import sys
from dataclasses import KW_ONLY, MISSING, replace
from pathlib import Path
from typing import Annotated

import analytic
import numpy as np
import pytest
from hypothesis import given, settings, strategies as st

import advyolo
from advyolo.commands.calling import command
from advyolo.settings.audit import AuditSettings
from advyolo.settings.base import settings_class
from advyolo.settings.commands import COMMANDS
from advyolo.settings.conforming import accepted_type, alternatives
from advyolo.settings.from_argv import from_argv
from advyolo.settings.harden import HardenSettings
from advyolo.settings.option import Option
from advyolo.settings.to_argv import shell_command

# Spaces, quotes, a leading dash and whatever else a shell or a parser might trip on.
TEXTS = st.text("ab1 -=,'\"$\\/.é", min_size=1, max_size=5).filter(lambda text: text != "--")
FRACTIONS = st.floats(0, 1, exclude_min=True)
SPECIAL = {
    "bands": st.lists(st.integers(1, 9), min_size=1, max_size=3),
    "levels": st.sampled_from(["stretch", (0, 2047), (-1.5, 1e-7)]),
    "class_map": st.dictionaries(st.sampled_from(["oil tank", "-a", "a,b"]), st.sampled_from([None, "ship"])),
    "min_recall": FRACTIONS | st.dictionaries(st.sampled_from(["ship", "a=b"]), FRACTIONS),
    "imgsz": st.sampled_from([32, 640]),
}


def values_of(field):
    kinds = alternatives(accepted_type(field.hint))
    if field.name in SPECIAL:
        return SPECIAL[field.name]
    if field.option.choices:
        return st.sampled_from(field.option.choices)
    if field.is_switch:
        return st.booleans()
    one = TEXTS if str in kinds else FRACTIONS if float in kinds else st.integers(-3, 10**20)
    return one | st.lists(one, min_size=1, max_size=3) if field.repeats else one


@pytest.mark.parametrize("kind", COMMANDS.values(), ids=COMMANDS)
@settings(max_examples=25, derandomize=True, deadline=None, database=None)
@given(data=st.data())
def test_settings_come_back_from_their_words_and_from_a_shell(kind, data):
    asked = kind(**{field.name: data.draw(values_of(field)) for field in kind.fields() if field.default is MISSING})
    for field in data.draw(st.lists(st.sampled_from(kind.fields()), min_size=3, max_size=10)):
        try:
            asked = replace(asked, **{field.name: data.draw(values_of(field))})
        except advyolo.InputError:  # it contradicts another
            continue
    assert from_argv(kind, asked.to_argv()) == asked
    assert shlex.split(shell_command(asked.to_argv(), windows=False)) == ["advyolo", *asked.to_argv()]


def test_the_words_leave_out_defaults_and_end_with_the_folder():
    asked = AuditSettings(
        Path("d"), ["a.pt", "b.pt"], "run", eps=np.array([2.0, 4]), seed=0, white_box=False, levels=(0, 2047)
    )
    expected = "audit --data d --target a.pt --target b.pt --eps 2,4 --no-white-box --levels 0,2047 --out run"
    assert asked.to_argv() == expected.split()


def test_a_new_option_is_one_field_and_its_use():
    @settings_class
    class Louder(AuditSettings):
        _: KW_ONLY
        volume: Annotated[int, Option("how loud", "N")] = 1

    @command(Louder)
    def shout(asked: Louder) -> int:
        """Shout."""
        return asked.volume

    assert shout("d", "m.pt", "run", volume=11) == 11
    assert from_argv(Louder, Louder("d", "m.pt", "run", volume=11).to_argv()).volume == 11
    assert "volume: how loud (default: 1)" in pydoc.render_doc(shout)
    with pytest.raises(advyolo.InputError, match="volume: cannot be str"):
        shout("d", "m.pt", "run", volume="11")


@pytest.mark.parametrize("word", ["<python-object>", "IN-PYTHON"])
def test_an_object_gives_a_python_call_even_from_recorded_words(word):
    asked = AuditSettings("my data", [analytic.squares(), "b.pt"], Path("run"), eps=8, bands=[3, 2, 1])
    recorded = [each.replace("<python-object>", word) for each in asked.to_argv()]
    expected = "advyolo.audit(data='my data', target=target, out='run', eps=8, full=True, bands=[3, 2, 1])"
    assert replace(asked, full=True).to_command() == expected
    assert replace(from_argv(AuditSettings, recorded), full=True).to_command() == expected


@pytest.mark.parametrize(
    ("word", "quoted"),
    [
        (r"C:\data\ships", r"C:\data\ships"),
        (r"C:\my data\R&D", r'"C:\my data\R&D"'),
        ("a&b", '"a&b"'),
        ("2,4", '"2,4"'),
        ("it's", '"it\'s"'),
        ("my data\\", subprocess.list2cmdline(["my data\\"])),
        ("%PATH%", None),
        ("$(calc)", None),
        ('a"b', None),
    ],
)
def test_windows_gets_double_quotes_or_no_shell_command(word, quoted):
    assert shell_command(["data", word], windows=True) == (quoted and f"advyolo data {quoted}")


def test_the_home_folder_is_expanded_in_every_path(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.chdir(analytic.dataset(tmp_path / "data", 1))
    assert advyolo.data("~/data", draw="~/preview").drawn == [str(tmp_path / "preview" / "0.png")]
    asked = AuditSettings("nwpu", ["~/a.pt", "~/b.py:net"], Path("~/run"), class_map="~/map.yaml", class_property="~")
    assert (asked.data, asked.out, asked.class_property) == ("nwpu", tmp_path / "run", "~")
    assert (*asked.target, *asked.class_map) == tuple(f"{tmp_path}/{name}" for name in ("a.pt", "b.py:net", "map.yaml"))


@pytest.mark.parametrize("given", [[0.8, "ship=0.9"], ["0.8", {"ship": np.float64(0.9)}], (0.8, " ship = 0.9")])
def test_thresholds_on_recall_may_be_numbers_texts_or_mappings(given):
    assert AuditSettings("d", "m.pt", "run", min_recall=given).min_recalls == {None: 0.8, "ship": 0.9}


@pytest.mark.parametrize(
    ("kind", "keywords", "cause"),
    [
        (AuditSettings, {"min_recall": "ship"}, "X or CLASS=X"),
        (AuditSettings, {"min_recall": 80}, "fractions"),
        (AuditSettings, {"min_recall": "nan"}, "fractions"),
        (AuditSettings, {"min_recall": [0.5, 0.6]}, "already"),
        (AuditSettings, {"sensor": "termal"}, "did you mean 'thermal'"),
        (AuditSettings, {"attacks": False, "conditions": False}, "nothing to audit"),
        (AuditSettings, {"full": "no"}, "full: cannot be str"),
        (AuditSettings, {"steps": True}, "steps: cannot be bool"),
        (HardenSettings, {"against": "rain"}, "attacks, weather, both"),
    ],
)
def test_a_bad_value_is_refused_with_its_cause(kind, keywords, cause):
    with pytest.raises(advyolo.InputError, match=cause):
        kind("d", "m.pt", "out", **keywords)


@pytest.mark.parametrize("words", ["", "train", "audit --data d", "audit --data d --data e --target t --out o"])
def test_bad_recorded_words_are_an_error_and_not_an_exit(words):
    with pytest.raises(advyolo.InputError):
        from_argv(AuditSettings, words.split())


def test_a_wrong_call_is_a_type_error_as_for_any_function():
    with pytest.raises(TypeError, match="unexpected keyword argument 'limt'"):
        advyolo.data("d", limt=3)
    with pytest.raises(TypeError, match="missing a required argument: 'data'"):
        advyolo.data()
    assert "Sequence[float]" in str(inspect.signature(advyolo.audit).parameters["eps"])


def test_help_imports_nothing_slow_and_starts_with_the_everyday_options():
    run = [sys.executable, "-X", "importtime", "-m", "advyolo", "audit", "--help"]
    done = subprocess.run(run, capture_output=True, encoding="utf-8", check=True, env=os.environ | {"PYTHONUTF8": "1"})
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "advyolo.settings.audit" in imported
    assert not imported & {"torch", "numpy", "cv2", "rich", "filelock"}
    places = [done.stdout.index(text) for text in ("everyday options", "--base W", "--max-asr X", "--voc-origin N")]
    assert places == sorted(places)


def test_a_models_class_names_are_an_attribute():
    assert advyolo.info(analytic.squares()).names == list(analytic.NAMES)
