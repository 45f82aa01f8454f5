"""Programs that follow 0.2.0's manual keep working.

The fixture was written by 0.2.0: its signatures, its flags, what it parsed from each command line of its manual, and
how it described each preset in a folder.
"""

import inspect
import json
import shlex
from functools import partial
from pathlib import Path

import pytest
from helpers import fingerprint

import advyolo
from advyolo.cli.arguments import parser
from advyolo.commands.attack import chosen_values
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
def test_a_preset_is_recognised_in_an_old_folder_but_not_with_other_options(name):
    released = chosen_values(RELEASED["attacks"][name])
    assert chosen_values(describe(advyolo.preset(name))) == released
    assert chosen_values(describe(advyolo.preset(name, eps=3))) != released


@pytest.mark.slow
def test_attack_leaves_an_old_finished_folder_as_it_is_and_refuses_other_options(world, tmp_path, caplog):
    attack = partial(advyolo.attack, world.data, world.v8, tmp_path, limit=1, steps=1)
    attack()
    old_attack = RELEASED["attacks"]["auto"] | {"steps": 1}
    (marker,) = tmp_path.glob(".*/settings.json")
    marker.write_text(json.dumps(json.loads(marker.read_text()) | {"attack": old_attack}))
    provenance = json.loads((tmp_path / "attack.json").read_text())
    provenance["settings"]["attack"] = old_attack
    (tmp_path / "attack.json").write_text(json.dumps(provenance))
    before = fingerprint(tmp_path, "*.png")

    assert attack() == provenance
    assert "is left as version 4 of auto wrote it" in caplog.text
    for other in ({"steps": 2}, {"mu": 0.5}, {"seed": 1}):
        with pytest.raises(advyolo.InputError, match="differs in attack"):
            attack(**other)
    assert fingerprint(tmp_path, "*.png") == before

    next(tmp_path.rglob("*.png")).unlink()
    with pytest.raises(advyolo.InputError, match="differs in attack"):
        attack()
