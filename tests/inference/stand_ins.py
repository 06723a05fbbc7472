"""Tiny random models in the layouts of ViLT, BLIP and SmolVLM."""

import torch
import transformers as t
from helpers import ANSWERS, WORDS
from tokenizers import Tokenizer, models, pre_tokenizers

SIZES = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
SIZES |= {"initializer_range": 0.6}
VISION = SIZES | {"image_size": 32, "patch_size": 8}
PIECES = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "?", ".", "yes", "no", "2", *WORDS]
TEMPLATE = (
    "{% for m in messages %}{% for c in m.content %}{{ c.text if c.type == 'text' else '<image>' }}"
    "{% endfor %} <end_of_utterance> {% endfor %}"
)


def _bert_tokenizer():
    return t.BertTokenizer(vocab={piece: place for place, piece in enumerate(PIECES)})


def vilt():
    config = t.ViltConfig(
        **VISION, vocab_size=len(PIECES), max_position_embeddings=12, id2label=dict(enumerate(ANSWERS))
    )
    images = t.ViltImageProcessorPil(size={"shortest_edge": 32}, size_divisor=8)
    return t.ViltForQuestionAnswering(config), t.ViltProcessor(images, _bert_tokenizer())


def blip():
    text = SIZES | {"vocab_size": len(PIECES), "bos_token_id": 4, "sep_token_id": 3, "eos_token_id": 3}
    config = t.BlipConfig(text_config=text, vision_config=VISION, initializer_range=0.6)
    images = t.BlipImageProcessorPil(size={"height": 32, "width": 32})
    return t.BlipForQuestionAnswering(config), t.BlipProcessor(images, _bert_tokenizer())


def smolvlm():
    special = ["<end_of_utterance>", "<image>", "<fake_token_around_image>", "<global-img>"]
    vocabulary = {piece: place for place, piece in enumerate([*PIECES, "Yes", "No", *special])}
    backend = Tokenizer(models.WordLevel(vocabulary, "[UNK]"))
    backend.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer = t.PreTrainedTokenizerFast(tokenizer_object=backend, pad_token="[PAD]", unk_token="[UNK]")
    ids = {"pad_token_id": 0, "eos_token_id": vocabulary[special[0]]}
    text = SIZES | ids | {"model_type": "llama", "vocab_size": len(vocabulary), "num_key_value_heads": 2}
    config = t.Idefics3Config(
        text_config=text, vision_config=VISION, image_token_id=vocabulary["<image>"], scale_factor=2, pad_token_id=0
    )
    images = t.Idefics3ImageProcessorPil(size={"longest_edge": 128}, max_image_size={"longest_edge": 32})
    processor = t.Idefics3Processor(images, tokenizer, image_seq_len=4, chat_template=TEMPLATE)
    return t.Idefics3ForConditionalGeneration(config), processor


def save(name, root):
    """Save the stand-in `name` under `root`, and return its folder."""
    torch.manual_seed(0)
    for part in {"vilt": vilt, "blip": blip, "smolvlm": smolvlm}[name]():
        part.save_pretrained(root / name)
    return root / name
