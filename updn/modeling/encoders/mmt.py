"""The MMT question encoder: LXMERT's language layers, which have exactly BERT's form."""

from updn.configuration.encoders import UpdnMmtConfig
from updn.modeling.encoders.bert import UpdnBertForVisualQuestionAnswering


class UpdnMmtForVisualQuestionAnswering(UpdnBertForVisualQuestionAnswering):
    config: UpdnMmtConfig
