"""Blocks, and a function that makes them before their model."""

from torch import nn
from torch.nn import functional as F


class Block(nn.Module):
    def __init__(self, width, heads):
        super().__init__()
        self.heads, self.norm = heads, nn.LayerNorm(width)
        self.qkv, self.out = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.up, self.down = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)

    def forward(self, x):
        qkv = self.qkv(self.norm(x)).unflatten(-1, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        x = x + self.out(F.scaled_dot_product_attention(*qkv).transpose(1, 2).flatten(2))
        return x + self.down(self.up(x).relu())


class Decoder(nn.Module):
    def __init__(self, words, blocks, head):
        super().__init__()
        self.words, self.blocks, self.head = words, nn.Sequential(*blocks), head

    def forward(self, ids):
        return self.head(self.blocks(self.words(ids)))


def decoder(tokens, width, depth, heads=8):
    blocks = [Block(width, heads) for _ in range(depth)]
    model = Decoder(nn.Embedding(tokens, width), blocks, nn.Linear(width, tokens))
    model.train()
    return model
