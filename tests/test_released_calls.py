"""Programs that follow 0.2.0's manual keep working.

The fixture was written by 0.2.0: its signatures, its flags, what it parsed from each command line of its manual, and
how it described each preset in a folder.
"""

import inspect
import json
import shlex
from pathlib import Path

import analytic
import pytest

import advyolo
from advyolo.cli.arguments import parser
from advyolo.commands.attack import with_current_names
from advyolo.core.keys import describe
from advyolo.settings.commands import COMMANDS

RELEASED = json.loads((Path(__file__).parent / "fixtures" / "0.2.0" / "interface.json").read_text())


@pytest.mark.parametrize("name", RELEASED["calls"])
def test_a_function_keeps_its_positional_arguments_its_keywords_and_their_defaults(name):
    parameters = inspect.signature(getattr(advyolo, name)).parameters
    released = RELEASED["calls"][name]
    assert [key for key, each in parameters.items() if each.kind == each.POSITIONAL_OR_KEYWORD] == released[
        "positional"
    ]
    for key, default in released["defaults"].items():
        now = json.loads(json.dumps(parameters[key].default))
        assert now == default or (now, default) == ([], None), key


@pytest.mark.parametrize("command", RELEASED["flags"])
def test_a_command_keeps_its_flags(command, capsys):
    with pytest.raises(SystemExit):
        parser().parse_args([command, "--help"])
    assert set(RELEASED["flags"][command]) <= set(capsys.readouterr().out.replace(",", " ").split())


def test_the_manuals_command_lines_mean_what_they_did():
    current = parser()
    for line, released in RELEASED["commands"].items():
        parsed = vars(current.parse_args(shlex.split(line)))
        assert parsed == released, line
        parsed.pop("json", None)
        COMMANDS[parsed.pop("command")](**parsed)


@pytest.mark.parametrize("name", RELEASED["attacks"])
def test_an_old_folders_attack_is_recognised_unless_its_version_changed(name):
    released = RELEASED["attacks"][name]
    now = json.loads(json.dumps(describe(advyolo.preset(name))))
    assert (with_current_names(released) == now) == (released["version"] == now["version"])


def test_attack_runs_again_into_a_folder_with_the_old_names_but_not_with_other_options(tmp_path):
    data = analytic.dataset(tmp_path / "data", 1)
    arguments = data, analytic.squares(), tmp_path / "out"
    advyolo.attack(*arguments, steps=1)
    (marker,) = (tmp_path / "out").glob(".*/settings.json")
    assert "FlipAndShift" in marker.read_text()
    marker.write_text(marker.read_text().replace("FlipAndShift", "Tumble"))
    with pytest.raises(advyolo.InputError, match="differs in attack"):
        advyolo.attack(*arguments, steps=2)
    assert advyolo.attack(*arguments, steps=1).complete
