"""The named attacks: ours, the paper's method, its baselines, published peers, and the controls.

Any change that alters the output of one must raise its version.
"""

from collections.abc import Sequence
from dataclasses import replace

from advyolo.attacks import objectives, views
from advyolo.attacks.auto import AUTO, HIDE, WHITE_BOX
from advyolo.attacks.dense import DenseBoxes
from advyolo.attacks.filters import Momentum, Smooth
from advyolo.attacks.parts import Attack, View
from advyolo.attacks.steps import DecayingSign, RandomSigns, Sign, UniformStart
from advyolo.core.errors import require, unknown

PAPER = "dba-ti-mi-fgsm"
CONTROLS = ("noise", "smooth-noise")

_I_FGSM = Attack("i-fgsm", objectives.DetectorLoss(), Sign(), version=2)
_MI_FGSM = replace(_I_FGSM, name="mi-fgsm", filters=(Momentum(),))
_FLIP_COLOUR: tuple[tuple[View, ...], ...] = ((), (views.Flip(),), (views.Recolour(),))
_TOG = Attack("tog-vanish", objectives.Vanish(), Sign(0, share=0.25), start=UniformStart(), eps=8, steps=10, version=2)
_NOISE = Attack("noise", None, None, start=RandomSigns(), steps=0, version=2)
_BUILT_IN = (
    AUTO,
    WHITE_BOX,
    HIDE,
    Attack(PAPER, DenseBoxes(), Sign(), filters=(Smooth(5, 1), Momentum()), version=3),
    _I_FGSM,
    replace(_I_FGSM, name="pgd-10", step=Sign(share=0.1), start=UniformStart(), steps=10),
    _MI_FGSM,
    replace(_MI_FGSM, name="flipcolor-mi-fgsm", views=_FLIP_COLOUR, reconstruction=True),
    replace(
        _MI_FGSM,
        name="rcen-mi-fgsm",
        views=(*_FLIP_COLOUR, (views.Illuminate(),), (views.Erase(),)),
        reconstruction=True,
    ),
    replace(_MI_FGSM, name="ensemble"),
    replace(_MI_FGSM, name="cascade", sources="cascade", reconstruction=True),
    replace(_I_FGSM, name="adm-i-fgsm", objective=objectives.Deform(), reconstruction=True),
    replace(_MI_FGSM, name="vsm-mi-fgsm", step=DecayingSign(0.2, 0.025), reconstruction=True),
    replace(_MI_FGSM, name="di-ti-mi-fgsm", views=((views.InputDiversity(),),), filters=(Smooth(), Momentum())),
    replace(
        _MI_FGSM,
        name="osfd",
        objective=objectives.FeatureDistortion(),
        views=(
            (views.RotateAndResize(resize=False), views.GaussianNoise()),
            (views.RotateAndResize(resize=True), views.GaussianNoise()),
        ),
        eps=5,
        steps=200,
    ),
    _TOG,
    replace(_TOG, name="tog-fabricate", objective=objectives.Fabricate()),
    replace(_TOG, name="tog-mislabel", objective=objectives.Mislabel()),
    _NOISE,
    replace(_NOISE, name="smooth-noise", start=RandomSigns(Smooth())),
)
_presets = {attack.name: attack for attack in _BUILT_IN}  # by lower-case name; `register` adds to it


def register(attack: Attack) -> Attack:
    """Make an attack available by its name, in any letter case, to `preset`, the commands and study specs."""
    name = attack.name.lower()
    is_built_in = any(name == built_in.name for built_in in _BUILT_IN)
    require(not is_built_in, f"{attack.name} is a built-in preset; choose another name")
    _presets[name] = attack
    return attack


def preset_names() -> list[str]:
    """Return the names of the built-in attacks, and then of the registered ones."""
    return list(_presets)


def preset(
    attack: str | Attack,
    eps: float | None = None,
    steps: int | None = None,
    mu: float | None = None,
    classes: Sequence[str] = (),
    objects: Sequence[int] = (),
) -> Attack:
    """Return a named attack with its own settings, but for those given. `classes` and `objects` aim `rcen-mi-fgsm`."""
    if isinstance(attack, str):
        if attack.lower() not in _presets:
            raise unknown("attack", attack, _presets)
        attack = _presets[attack.lower()]
    if eps is not None:
        attack = replace(attack, eps=eps)
    if steps is not None and not attack.is_control:
        attack = replace(attack, steps=steps)
    if mu is not None:
        require(attack.mu is not None, f"{attack.name} has no momentum to set")
        require(0 <= mu <= 2, f"mu should be from 0 to 2, not {mu}")
        filters = tuple(Momentum(float(mu)) if isinstance(part, Momentum) else part for part in attack.filters)
        attack = replace(attack, filters=filters)
    if classes or objects:
        require(attack.name == "rcen-mi-fgsm", f"{attack.name} cannot aim at classes or objects; rcen-mi-fgsm can")
        attack = replace(attack, objective=objectives.HideChosen(tuple(classes), tuple(objects)))
    return attack
