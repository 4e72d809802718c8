"""The two-pathway CPC model in plain PyTorch: the benchmark's peer, and the tests' oracle."""

import torch
from torch import nn
from torch.nn import functional


class Stem(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.conv, self.norm = (
            nn.Conv3d(3, width // 4, (5, 7, 7), bias=False),
            nn.BatchNorm3d(width),
        )

    def forward(self, x):
        bank = torch.cat([self.conv.weight.rot90(k, (3, 4)) for k in range(4)])
        x = functional.leaky_relu_(
            self.norm(functional.conv3d(x, bank, None, (1, 2, 2), (2, 3, 3))), 0.1
        )
        return functional.max_pool3d(x, (1, 3, 3), (1, 2, 2), (0, 1, 1))


class Block(nn.Module):
    def __init__(self, width, index, drop):
        super().__init__()
        n_in, inner, n_out, k = (
            width // 2 if index else width,
            width // 8,
            width // 2,
            1 + index % 2 * 2,
        )
        self.conv1 = nn.Conv3d(n_in, inner, (k, 1, 1), padding=(k // 2, 0, 0), bias=False)
        self.conv2 = nn.Conv3d(inner, inner, (1, 3, 3), padding=(0, 1, 1), bias=False)
        self.conv3 = nn.Conv3d(inner, n_out, 1, bias=False)
        self.norm1, self.norm2, self.norm3 = map(nn.BatchNorm3d, (inner, inner, n_out))
        self.skip = nn.Identity() if index else nn.Conv3d(n_in, n_out, 1, bias=False)
        self.skip_norm = nn.Identity() if index else nn.BatchNorm3d(n_out)
        self.drop = drop

    def forward(self, x):
        y = self.norm2(self.conv2(self.norm1(self.conv1(x)).relu_())).relu_()
        y = self.norm3(self.conv3(y))
        if self.training and self.drop:
            y = y * functional.dropout(y.new_ones(len(y), 1, 1, 1, 1), self.drop)
        return (self.skip_norm(self.skip(x)) + y).relu_()


class Backbone(nn.Module):
    def __init__(self, pathways=2, depth=10, width=256, drop=True):
        super().__init__()
        self.stem, self.drop = Stem(width // pathways), 0.1 * drop
        for p in range(pathways):
            path = nn.Sequential()
            self.add_module(f"path{p + 1}", path)
            for b in range(depth):
                path.add_module(f"block{b + 1}", Block(width // pathways, b, 0.2 * drop))

    def forward(self, x):
        stem, *paths = self.children()
        x = stem(x)
        return functional.dropout3d(
            torch.cat([path(x) for path in paths], 1), self.drop, self.training
        )


class PlainCPC(nn.Module):
    def __init__(self, pathways=2, depth=10, width=256, drop=True):
        super().__init__()
        n = width // 2
        self.backbone = Backbone(pathways, depth, width, drop)
        self.gru = nn.Module()
        self.gru.update, self.gru.reset, self.gru.candidate = (
            nn.Conv2d(2 * n, n, 1) for _ in range(3)
        )
        self.predictor = nn.Sequential(nn.Conv2d(n, n, 1), nn.ReLU(), nn.Conv2d(n, n, 1))

    def step(self, x, h):
        both = torch.cat([x, h], 1)
        u, r = self.gru.update(both).sigmoid(), self.gru.reset(both).sigmoid()
        h = (1 - u) * h + u * self.gru.candidate(torch.cat([x, r * h], 1)).tanh()
        return functional.dropout(h, self.backbone.drop, self.training)

    def forward(self, blocks):
        """The loss for normalised (n_samples, 8, 3, 5, H, W)."""
        z = self.backbone(blocks.flatten(0, 1)).mean(2).unflatten(0, blocks.shape[:2])
        h, predictions = torch.zeros_like(z[:, 0]), []
        for t in range(5):
            h = self.step(z[:, t], h)
        for t in range(3):
            predictions.append(self.predictor(h))
            if t < 2:
                h = self.step(predictions[-1].relu(), h)
        predicted, true = (
            v.movedim(2, -1).flatten(0, -2) for v in (torch.stack(predictions, 1), z[:, 5:])
        )
        return functional.cross_entropy(
            predicted @ true.T, torch.arange(len(true), device=z.device)
        )
