"""UpDn as it is commonly published, as a command: padded questions, features in memory, dense targets.

It runs with the precision, batch size and sampling that it is given, so that each race is like for like.
"""

import argparse
import json
import time
from collections import Counter
from pathlib import Path

import numpy as np
import torch
from shapes import REGIONS, WIDTH, vocabulary
from torch import Tensor, nn
from torch.utils.data import DataLoader, Dataset

HIDDEN = 1024
DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")


class Questions(Dataset):
    def __init__(self, path: Path, store: Path, pieces: bool, answers: int):
        self.answers = answers
        self.features = torch.from_numpy(np.load(store / "features.npy")).view(-1, REGIONS, WIDTH)
        self.boxes = torch.from_numpy(np.load(store / "boxes.npy")).view(-1, REGIONS, 4)
        ids = {word: index for index, word in enumerate(vocabulary(), 1)}
        self.entries = []
        for row in map(json.loads, path.read_text().splitlines()):
            words = row["question"].replace("?", "").split()
            tokens = [1, *map(ids.get, words), 2, 3] if pieces else [ids[word] for word in words]  # [CLS] ... ? [SEP]
            padded = torch.tensor(tokens + [0] * ((20 if pieces else 14) - len(tokens)))
            votes = Counter(int(answer[1:]) for answer in row["answers"])
            scores = torch.tensor([min(1.0, 0.3 * count) for count in votes.values()])
            self.entries.append((row["image_id"], padded, torch.tensor(list(votes)), scores))

    def __len__(self) -> int:
        return len(self.entries)

    def __getitem__(self, index: int) -> tuple[Tensor, ...]:
        image, tokens, answers, scores = self.entries[index]
        targets = torch.zeros(self.answers).scatter_(0, answers % self.answers, scores)
        return self.features[image].float(), self.boxes[image], tokens, targets


def normed(inputs: int, outputs: int) -> nn.Module:
    return nn.utils.parametrizations.weight_norm(nn.Linear(inputs, outputs), dim=None)


def fc(inputs: int, outputs: int) -> nn.Module:
    return nn.Sequential(normed(inputs, outputs), nn.ReLU())


class Transformer(nn.Module):
    size = 512

    def __init__(self) -> None:
        super().__init__()
        self.words = nn.Sequential(nn.Embedding(len(vocabulary()) + 1, 300), nn.Linear(300, 512))
        self.positions, self.layer = nn.Embedding(14, 512), nn.TransformerEncoderLayer(512, 2, batch_first=True)

    def forward(self, tokens: Tensor) -> Tensor:
        states = self.layer(self.words(tokens) + self.positions.weight, src_key_padding_mask=tokens == 0)
        return (states * (tokens > 0)[..., None]).sum(1)


class Gru(nn.Module):
    size = HIDDEN

    def __init__(self) -> None:
        super().__init__()
        self.words = nn.Embedding(len(vocabulary()) + 1, 300)
        self.gru = nn.GRU(300, HIDDEN, batch_first=True)

    def forward(self, tokens: Tensor) -> Tensor:
        return self.gru(self.words(tokens))[0][:, -1]


class SparseGat(nn.Module):
    size = 512

    def __init__(self) -> None:
        from torch_geometric.nn import GATConv

        super().__init__()
        self.words = nn.Embedding(len(vocabulary()) + 1, 300)
        self.gat = GATConv(300, 512, heads=2, concat=False, bias=False, add_self_loops=False)
        self.conv = nn.Conv1d(512, 512, 3, padding=1)

    def forward(self, tokens: Tensor) -> Tensor:
        real = tokens > 0
        question = real.nonzero()[:, 0]
        edges = (question[:, None] == question[None]).nonzero().T
        nodes = self.gat(self.words(tokens[real]), edges)
        padded = nodes.new_zeros(*tokens.shape, 512).masked_scatter(real[..., None], nodes)
        return (nn.functional.leaky_relu(self.conv(padded.mT), 0.2) * real[:, None]).sum(2)


class Bert(nn.Module):
    size = 768

    def __init__(self, checkpoint: Path) -> None:
        from transformers import BertModel

        super().__init__()
        self.bert = BertModel.from_pretrained(checkpoint, add_pooling_layer=False).train()

    def forward(self, tokens: Tensor) -> Tensor:
        return (self.bert(tokens, tokens > 0).last_hidden_state * (tokens > 0)[..., None]).sum(1)


class Sbert(Bert):
    size = 512

    def __init__(self, checkpoint: Path) -> None:
        super().__init__(checkpoint)
        self.bert.requires_grad_(False)
        self.adapter = fc(768, 512)

    def forward(self, tokens: Tensor) -> Tensor:
        self.bert.eval()
        return self.adapter(super().forward(tokens) / (tokens > 0).sum(1, keepdim=True))


class Updn(nn.Module):
    def __init__(self, encoder: nn.Module, answers: int):
        super().__init__()
        self.encoder = encoder
        self.attend_regions, self.attend_question = fc(WIDTH, HIDDEN), fc(encoder.size, HIDDEN)
        self.score = nn.Sequential(nn.Dropout(0.2), normed(HIDDEN, 1))
        self.fuse_regions, self.fuse_question = fc(WIDTH, HIDDEN), fc(encoder.size, HIDDEN)
        self.classifier = nn.Sequential(fc(HIDDEN, 2 * HIDDEN), nn.Dropout(0.5), normed(2 * HIDDEN, answers))

    def forward(self, regions: Tensor, boxes: Tensor, tokens: Tensor) -> Tensor:
        question = self.encoder(tokens)
        attention = self.score(self.attend_regions(regions) * self.attend_question(question)[:, None]).softmax(1)
        return self.classifier(self.fuse_regions((attention * regions).sum(1)) * self.fuse_question(question))


class Lxmert(nn.Module):
    def __init__(self, answers: int) -> None:
        from transformers import LxmertConfig, LxmertForQuestionAnswering

        super().__init__()
        self.lxmert = LxmertForQuestionAnswering(LxmertConfig(num_qa_labels=answers))

    def forward(self, regions: Tensor, boxes: Tensor, tokens: Tensor) -> Tensor:
        return self.lxmert(tokens, regions, boxes, attention_mask=tokens > 0).question_answering_score


def build(options: argparse.Namespace) -> nn.Module:
    if options.variant == "lxmert-scratch":
        return Lxmert(options.answers)
    plain, pretrained = {"gru": Gru, "gat": SparseGat, "transformer": Transformer}, {"bert": Bert, "sbert": Sbert}
    encoder = plain[options.variant]() if options.variant in plain else pretrained[options.variant](options.encoder)
    return Updn(encoder, options.answers)


def batches(data: Questions, order: list[int], batch_size: int) -> DataLoader:
    on_gpu = DEVICE.type == "cuda"
    return DataLoader(data, batch_size, sampler=order, num_workers=4 * on_gpu, pin_memory=on_gpu)


def train(model: nn.Module, data: Questions, options: argparse.Namespace) -> float:
    """Returns the seconds of the last epoch."""
    optimizer = torch.optim.AdamW([weight for weight in model.parameters() if weight.requires_grad], 2e-5)
    images = torch.tensor([entry[0] for entry in data.entries])
    for _ in range(options.epochs):
        by_image = torch.randperm(int(images.max()) + 1)[images].argsort(stable=True)
        order, start = by_image if options.sampling == "by-image" else torch.randperm(len(data)), time.perf_counter()
        for batch in batches(data, order.tolist(), options.batch_size):
            *inputs, targets = (tensor.to(DEVICE) for tensor in batch)
            with torch.autocast(DEVICE.type, torch.bfloat16, enabled=options.precision == "bf16"):
                logits = model(*inputs)
            loss = nn.functional.binary_cross_entropy_with_logits(logits.float(), targets) * options.answers
            loss.backward()
            nn.utils.clip_grad_norm_(model.parameters(), 0.25)
            optimizer.step()
            optimizer.zero_grad()
        loss.item()
        seconds = time.perf_counter() - start
        torch.save({"model": model.state_dict(), "optimizer": optimizer.state_dict()}, options.checkpoint)
    return seconds


@torch.no_grad()
def evaluate(model: nn.Module, data: Questions, options: argparse.Namespace) -> float:
    """Returns its seconds."""
    model.eval().load_state_dict(torch.load(options.checkpoint, mmap=True)["model"])
    score, start = 0.0, time.perf_counter()
    for batch in batches(data, list(range(len(data))), options.batch_size):
        *inputs, targets = (tensor.to(DEVICE) for tensor in batch)
        with torch.autocast(DEVICE.type, torch.bfloat16, enabled=options.precision == "bf16"):
            score += targets.gather(1, model(*inputs).argmax(1, keepdim=True)).sum().item()
    return time.perf_counter() - start


@torch.no_grad()
def extract(photos: Path, options: argparse.Namespace) -> float:
    """The vision tower as its model card runs it, in batches of 32. Returns its seconds."""
    from PIL import Image
    from transformers import AutoImageProcessor, SiglipVisionModel

    model = SiglipVisionModel.from_pretrained(options.encoder).to(DEVICE)
    processor, paths, found = AutoImageProcessor.from_pretrained(options.encoder), sorted(photos.iterdir()), []
    start = time.perf_counter()
    for first in range(0, len(paths), 32):
        pixels = processor([Image.open(path) for path in paths[first : first + 32]], return_tensors="pt").pixel_values
        with torch.autocast(DEVICE.type, torch.bfloat16, enabled=options.precision == "bf16"):
            patches = model(pixels.to(DEVICE)).last_hidden_state.mT.unflatten(2, (14, 14))
        found.append(nn.functional.adaptive_avg_pool2d(patches, 6).half().cpu())
    torch.save(torch.cat(found), options.checkpoint)
    return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", choices=["train", "evaluate", "extract"])
    kinds = {
        Path: "data features encoder checkpoint",
        int: "epochs batch-size answers",
        str: "variant precision sampling",
    }
    for kind, names in kinds.items():
        for name in names.split():
            parser.add_argument(f"--{name}", type=kind)
    options = parser.parse_args()
    if options.work == "extract":
        return print(extract(options.data, options))
    data = Questions(
        options.data, options.features, "bert" in options.variant or "lxmert" in options.variant, options.answers
    )
    return print({"train": train, "evaluate": evaluate}[options.work](build(options).to(DEVICE), data, options))


if __name__ == "__main__":
    main()
