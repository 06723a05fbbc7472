from .evaluation import evaluate as evaluate
from .rephrasings import consensus as consensus
from .rephrasings import relative_gain as relative_gain
from .report import write_report as write_report
from .scoring import score as score
from .study import run_study as run_study
