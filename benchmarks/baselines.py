"""UpDn as it is commonly published: fp32, padded questions, features in memory, dense targets."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
from synthetic import ANSWERS, WIDTH, vocabulary
from torch import Tensor, nn
from torch.utils.data import DataLoader, Dataset
from torch_geometric.nn import GATConv
from transformers import BertConfig, BertModel, LxmertConfig, LxmertForQuestionAnswering

from updn.data import FeatureStore, load_questions

HIDDEN = 1024


class Questions(Dataset):
    def __init__(self, folder: Path, pieces: bool):
        store, rows = FeatureStore(folder / "store"), load_questions(folder / "train.jsonl")["train"]
        self.features = torch.from_numpy(store.features.astype(np.float32)).view(len(store), -1, WIDTH)
        self.boxes = torch.tensor(store.boxes).view(len(store), -1, 4)
        ids = {word: index for index, word in enumerate(vocabulary(), 1)}
        self.entries = []
        for row in rows:
            words = row["question"].replace("?", "").split()
            tokens = [1, *map(ids.get, words), 2, 3] if pieces else [ids[word] for word in words]  # [CLS] ... ? [SEP]
            padded = torch.tensor(tokens + [0] * ((20 if pieces else 14) - len(tokens)))
            votes = Counter(int(answer[1:]) for answer in row["answers"])
            scores = torch.tensor([min(1.0, 0.3 * count) for count in votes.values()])
            self.entries.append((int(row["image_id"]), padded, torch.tensor(list(votes)), scores))

    def __len__(self) -> int:
        return len(self.entries)

    def __getitem__(self, index: int) -> tuple[Tensor, ...]:
        image, tokens, answers, scores = self.entries[index]
        return (self.features[image], self.boxes[image], tokens, torch.zeros(ANSWERS).scatter_(0, answers, scores))


def normed(inputs: int, outputs: int) -> nn.Module:
    return nn.utils.parametrizations.weight_norm(nn.Linear(inputs, outputs), dim=None)


def fc(inputs: int, outputs: int) -> nn.Module:
    return nn.Sequential(normed(inputs, outputs), nn.ReLU())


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

    def __init__(self) -> None:
        super().__init__()
        self.bert = BertModel(BertConfig(), add_pooling_layer=False)

    def forward(self, tokens: Tensor) -> Tensor:
        return (self.bert(tokens, tokens > 0).last_hidden_state * (tokens > 0)[..., None]).sum(1)


class Sbert(Bert):
    size = 512

    def __init__(self) -> None:
        super().__init__()
        self.bert.requires_grad_(False)
        self.adapter = fc(768, 512)

    def forward(self, tokens: Tensor) -> Tensor:
        self.bert.eval()
        return self.adapter(super().forward(tokens) / (tokens > 0).sum(1, keepdim=True))


class Updn(nn.Module):
    def __init__(self, encoder: nn.Module):
        super().__init__()
        self.encoder = encoder
        self.attend_regions, self.attend_question = fc(WIDTH, HIDDEN), fc(encoder.size, HIDDEN)
        self.score = nn.Sequential(nn.Dropout(0.2), normed(HIDDEN, 1))
        self.fuse_regions, self.fuse_question = fc(WIDTH, HIDDEN), fc(encoder.size, HIDDEN)
        self.classifier = nn.Sequential(fc(HIDDEN, 2 * HIDDEN), nn.Dropout(0.5), normed(2 * HIDDEN, ANSWERS))

    def forward(self, regions: Tensor, boxes: Tensor, tokens: Tensor) -> Tensor:
        question = self.encoder(tokens)
        attention = self.score(self.attend_regions(regions) * self.attend_question(question)[:, None]).softmax(1)
        return self.classifier(self.fuse_regions((attention * regions).sum(1)) * self.fuse_question(question))


class Lxmert(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.lxmert = LxmertForQuestionAnswering(LxmertConfig(num_qa_labels=ANSWERS))

    def forward(self, regions: Tensor, boxes: Tensor, tokens: Tensor) -> Tensor:
        return self.lxmert(tokens, regions, boxes, attention_mask=tokens > 0).question_answering_score


def _setup(variant: str, folder: Path, device: torch.device, batch_size: int, shuffle: bool) -> tuple:
    encoders = {"gru": Gru, "gat": SparseGat, "bert": Bert, "sbert": Sbert}
    model = Updn(encoders[variant]()) if variant in encoders else Lxmert()
    data = Questions(folder, pieces=variant not in ("gru", "gat"))
    on_gpu = device.type == "cuda"
    return model.to(device), DataLoader(data, batch_size, shuffle, num_workers=4 * on_gpu, pin_memory=on_gpu)


def train(variant: str, folder: Path, device: torch.device, bf16: bool, batch_size: int) -> Iterator[int]:
    """Yields the number of questions done, step by step."""
    model, loader = _setup(variant, folder, device, batch_size, shuffle=True)
    optimizer = torch.optim.AdamW([weight for weight in model.parameters() if weight.requires_grad], 2e-5)
    while True:
        for batch in loader:
            *inputs, targets = (tensor.to(device) for tensor in batch)
            with torch.autocast(device.type, torch.bfloat16, enabled=bf16):
                logits = model(*inputs)
            (nn.functional.binary_cross_entropy_with_logits(logits.float(), targets) * ANSWERS).backward()
            nn.utils.clip_grad_norm_(model.parameters(), 0.25)
            optimizer.step()
            optimizer.zero_grad()
            yield len(targets)


def evaluate(variant: str, folder: Path, device: torch.device, bf16: bool, batch_size: int) -> Iterator[int]:
    model, loader = _setup(variant, folder, device, batch_size, shuffle=False)
    model.eval()
    while True:
        for batch in loader:
            *inputs, targets = (tensor.to(device) for tensor in batch)
            with torch.no_grad(), torch.autocast(device.type, torch.bfloat16, enabled=bf16):
                targets.gather(1, model(*inputs).argmax(1, keepdim=True)).sum().item()
            yield len(targets)
