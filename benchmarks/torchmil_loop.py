"""The same AB-MIL, splits and epochs through torchmil's own model and Trainer, with its bags in memory.

Its scheduler steps once an epoch and leaves weight decay alone, so those follow the study only roughly.
"""

import torch
from plain_loop import cosine, folds, read
from sklearn.metrics import roc_auc_score
from tensordict import TensorDict
from torch import nn
from torchmil.models import ABMIL
from torchmil.utils import Trainer


def loader(rows, shuffle):
    bags = [
        TensorDict({"X": read(row.file)[None], "Y": torch.tensor([float(row.label)])})
        for row in rows.itertuples()
    ]
    return torch.utils.data.DataLoader(bags, 1, shuffle, collate_fn=lambda batch: batch[0])


def run(train, test, epochs):
    torch.manual_seed(0)
    width = read(train.file.iloc[0]).shape[1]
    tiles = nn.Sequential(nn.Linear(width, 512), nn.ReLU(), nn.Linear(512, 512), nn.ReLU())
    model = ABMIL((width,), 384, gated=True, feat_ext=tiles)
    optimizer = torch.optim.AdamW(model.parameters(), 5e-4, weight_decay=0.04, fused=True)

    def rate(epoch):
        done = (epoch + 0.5) / epochs
        return done / 0.25 if done < 0.25 else cosine(1, 0, (done - 0.25) / 0.75)

    schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, rate)
    trainer = Trainer(model, optimizer, lr_scheduler=schedule, device="cpu", disable_pbar=True, verbose=False)
    trainer.train(epochs, loader(train, True), loader(test, False))
    with torch.no_grad():
        return roc_auc_score(test.label, [model.eval()(read(file)[None]).item() for file in test.file])


if __name__ == "__main__":
    for fold in folds(__doc__):
        print(run(*fold), flush=True)
