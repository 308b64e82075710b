"""AB-MIL as labs train it today: plain PyTorch, fp32, default AdamW, a file read per step, folds in turn.

It trains on the splits of finished slidebench runs, with the same model, schedule and per-epoch validation.
"""

import argparse
import math
from pathlib import Path

import h5py
import pandas as pd
import torch
from sklearn.metrics import roc_auc_score
from torch import nn


class ABMIL(nn.Module):
    def __init__(self, width, classes):
        super().__init__()
        self.tiles = nn.Sequential(nn.Linear(width, 512), nn.ReLU(), nn.Linear(512, 512), nn.ReLU())
        self.v, self.u, self.w = nn.Linear(512, 384), nn.Linear(512, 384), nn.Linear(384, 1)
        self.head = nn.Linear(512, classes)
        for layer in self.modules():
            if isinstance(layer, nn.Linear):
                nn.init.xavier_normal_(layer.weight)
                nn.init.zeros_(layer.bias)

    def forward(self, x):
        x = self.tiles(x)
        return self.head(self.w(self.v(x).tanh() * self.u(x).sigmoid()).T.softmax(1) @ x)


def read(path, device="cpu"):
    with h5py.File(path) as file:
        return torch.as_tensor(file["features"][()]).to(device).float()


def cosine(start, end, progress):
    return end + (start - end) * (1 + math.cos(math.pi * progress)) / 2


def run(train, test, epochs, device="cpu"):
    torch.manual_seed(0)
    model = ABMIL(read(train.file.iloc[0]).shape[1], 2).to(device)
    groups = [{"params": [p for p in model.parameters() if (p.ndim > 1) == flag]} for flag in (True, False)]
    optimizer = torch.optim.AdamW(groups, weight_decay=0)
    for epoch in range(epochs):
        for step, row in enumerate(train.sample(frac=1, random_state=epoch).itertuples()):
            done = (epoch + step / len(train)) / epochs
            for group in optimizer.param_groups:
                group["lr"] = 5e-4 * done / 0.25 if done < 0.25 else cosine(5e-4, 1e-6, (done - 0.25) / 0.75)
            optimizer.param_groups[0]["weight_decay"] = cosine(0.04, 0.4, done)
            label = torch.tensor([row.label], device=device)
            loss = nn.functional.cross_entropy(model(read(row.file, device)), label)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        with torch.no_grad():
            score = roc_auc_score(
                test.label, [model(read(f, device)).softmax(1)[0, 1].item() for f in test.file]
            )
    return score


def sides(data, split):
    """The training and held-out rows of a split.csv."""
    rows = pd.read_csv(split).merge(pd.read_csv(data / "slides.csv")[["slide_id", "diagnosis"]])
    rows["label"] = pd.factorize(rows.diagnosis, sort=True)[0]
    rows["file"] = [data / "features" / f"{slide}.h5" for slide in rows.slide_id]
    return rows[rows.role == "train"], rows[rows.role == "test"]


def folds(description):
    """The training and held-out rows of each fold named on the command line, and the number of epochs."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("data", type=Path, help="a folder with slides.csv and features/")
    parser.add_argument("splits", nargs="+", help="split.csv of each fold")
    parser.add_argument("--epochs", type=int, default=40)
    options = parser.parse_args()
    for file in options.splits:
        yield *sides(options.data, file), options.epochs


if __name__ == "__main__":
    for fold in folds(__doc__):
        print(run(*fold), flush=True)
