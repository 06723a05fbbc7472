"""The MMT question encoder: LXMERT's language layers, which have exactly BERT's form."""

from updn.configuration.mmt import UpdnMmtConfig
from updn.modeling.encoders.bert import UpdnBertForVisualQuestionAnswering


class UpdnMmtForVisualQuestionAnswering(UpdnBertForVisualQuestionAnswering):
    config: UpdnMmtConfig
