"""The list of the commands."""

from advyolo.settings.attack import AttackSettings
from advyolo.settings.audit import AuditSettings
from advyolo.settings.base import Settings
from advyolo.settings.bench import BenchSettings
from advyolo.settings.data import DataSettings
from advyolo.settings.demo import DemoSettings
from advyolo.settings.evaluate import EvaluateSettings
from advyolo.settings.harden import HardenSettings
from advyolo.settings.info import InfoSettings
from advyolo.settings.report import ReportSettings
from advyolo.settings.study import StudySettings
from advyolo.settings.train import TrainSettings

# In the order of `--help`. Each has a function of its name in `advyolo`.
_SETTINGS: tuple[type[Settings], ...] = (
    DemoSettings,
    AuditSettings,
    AttackSettings,
    EvaluateSettings,
    TrainSettings,
    HardenSettings,
    StudySettings,
    ReportSettings,
    BenchSettings,
    InfoSettings,
    DataSettings,
)
COMMANDS = {kind.command: kind for kind in _SETTINGS}
