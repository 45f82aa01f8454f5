from .attacks.parts import Attack as Attack, Batch as Batch, Probe as Probe
from .attacks.presets import preset as preset, register as register
from .commands.attack import attack as attack
from .commands.audit import audit as audit
from .commands.bench import bench as bench
from .commands.data import data as data
from .commands.degrade import degrade as degrade
from .commands.demo import demo as demo, demo_files as demo_files
from .commands.evaluate import evaluate as evaluate
from .commands.harden import harden as harden
from .commands.info import info as info
from .commands.perturb import perturb as perturb
from .commands.report import report as report
from .commands.show import show as show
from .commands.study import study as study
from .commands.train import train as train
from .core.errors import InputError as InputError
from .detectors.function import Function as Function
from .detectors.module import from_module as from_module
from .detectors.torchvision.detector import from_torchvision as from_torchvision

__version__: str
