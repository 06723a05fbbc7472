from .comparing import compare as compare
from .probes.evaluation import evaluate as evaluate
from .probes.rephrasings import consensus as consensus
from .probes.rephrasings import relative_gain as relative_gain
from .probes.scoring import score as score
from .report.page import write_report as write_report
