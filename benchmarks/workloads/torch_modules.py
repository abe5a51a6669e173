"""Networks as they are usually written in torch, at the sizes of small public models."""

from itertools import pairwise

import torch
from torch import nn
from torch.nn import functional


def split_heads(x, heads):
    return x.view(x.shape[0], x.shape[1], heads, -1).transpose(1, 2)


def join_heads(x):
    return x.transpose(1, 2).flatten(2)


def rotated(x, cos, sin):
    first, second = x.chunk(2, -1)
    return x * cos + torch.cat([-second, first], -1) * sin


class RmsNorm(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.weight = nn.Parameter(torch.rand(width) + 0.5)

    def forward(self, x):
        return self.weight * (x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-5))


class LlamaLayer(nn.Module):
    def __init__(self, width, heads, groups, inner):
        super().__init__()
        self.heads, self.groups, narrow = heads, groups, width // heads * groups
        self.norms = nn.ModuleList([RmsNorm(width), RmsNorm(width)])
        self.q, self.k, self.v, self.out, self.gate, self.up = (
            nn.Linear(width, size, bias=False) for size in (width, narrow, narrow, width, inner, inner)
        )
        self.down = nn.Linear(inner, width, bias=False)

    def shared(self, x):
        """Keys or values, once for each head of their group."""
        return x[:, :, None].expand(-1, -1, self.heads // self.groups, -1, -1).flatten(1, 2)

    def forward(self, x, turn, mask, keys, values):
        h = self.norms[0](x)
        queries = rotated(split_heads(self.q(h), self.heads), *turn)
        keys = torch.cat([keys, rotated(split_heads(self.k(h), self.groups), *turn)], 2)
        values = torch.cat([values, split_heads(self.v(h), self.groups)], 2)
        mixed = functional.scaled_dot_product_attention(queries, self.shared(keys), self.shared(values), mask)
        x = x + self.out(join_heads(mixed))
        h = self.norms[1](x)
        return x + self.down(functional.silu(self.gate(h)) * self.up(h)), keys, values


class Llama(nn.Module):
    """From tokens and the caches of earlier ones, to the logits of the next token and the longer caches."""

    def __init__(self, layers, groups, depth, words, heads=9, inner=1536):
        super().__init__()
        width = heads * depth
        self.embedding, self.head = nn.Embedding(words, width), nn.Linear(width, words, bias=False)
        self.layers = nn.ModuleList(LlamaLayer(width, heads, groups, inner) for _ in range(layers))
        self.norm, self.rates = RmsNorm(width), 10_000 ** -(torch.arange(0, depth, 2) / depth)

    def forward(self, tokens, *caches):
        past = caches[0].shape[2]
        places = torch.arange(past + tokens.shape[1])
        angles = places[past:, None].float() * self.rates
        angles = torch.cat([angles, angles], -1)
        turn, mask = (angles.cos(), angles.sin()), torch.where(places <= places[past:, None], 0.0, -torch.inf)
        x, longer = self.embedding(tokens), []
        for layer, keys, values in zip(self.layers, caches[::2], caches[1::2]):
            x, *pair = layer(x, turn, mask, keys, values)
            longer += pair
        return self.head(self.norm(x[:, -1])), *longer


class EncoderLayer(nn.Module):
    def __init__(self, width, heads):
        super().__init__()
        self.heads, self.norm = heads, nn.LayerNorm(width)
        self.q, self.k, self.v, self.out = (nn.Linear(width, width) for _ in range(4))
        self.mlp = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
        )

    def forward(self, x):
        h = self.norm(x)
        q, k, v = (split_heads(each(h), self.heads) for each in (self.q, self.k, self.v))
        x = x + self.out(join_heads(functional.scaled_dot_product_attention(q, k, v)))
        return x + self.mlp(x)


def encoder(layers, width, heads):
    return nn.Sequential(*(EncoderLayer(width, heads) for _ in range(layers)), nn.LayerNorm(width))


class Whisper(nn.Module):
    """The encoder of whisper-tiny."""

    def __init__(self, width=384):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv1d(80, width, 3, 1, 1), nn.GELU(), nn.Conv1d(width, width, 3, 2, 1), nn.GELU())
        self.positions, self.encoder = nn.Parameter(torch.randn(1500, width)), encoder(4, width, 6)

    def forward(self, spectrogram):
        return self.encoder(self.stem(spectrogram).transpose(1, 2) + self.positions)


class VisionTransformer(nn.Module):
    """ViT-S/16."""

    def __init__(self, width=384):
        super().__init__()
        self.patches, self.encoder, self.head = (
            nn.Conv2d(3, width, 16, 16),
            encoder(12, width, 6),
            nn.Linear(width, 1000),
        )
        self.token, self.positions = nn.Parameter(torch.randn(1, 1, width)), nn.Parameter(torch.randn(197, width))

    def forward(self, image):
        x = torch.cat([self.token.expand(image.shape[0], -1, -1), self.patches(image).flatten(2).transpose(1, 2)], 1)
        return self.head(self.encoder(x + self.positions)[:, 0])


def convolution(before, after, size, *then, stride=1, groups=1):
    layer = nn.Conv2d(before, after, size, stride, size // 2, groups=groups, bias=False)
    # With torch's own first weights the signal would fade, and the result would hardly depend on the early layers.
    nn.init.kaiming_normal_(layer.weight)
    return nn.Sequential(layer, nn.BatchNorm2d(after), *then)


def double_convolution(before, after):
    return nn.Sequential(convolution(before, after, 3, nn.ReLU()), convolution(after, after, 3, nn.ReLU()))


def classifier(width):
    return nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(width, 1000)


class Sum(nn.ModuleList):
    def forward(self, x):
        return self[0](x) + self[1](x)


class ResNet(nn.Sequential):
    """ResNet-18."""

    def __init__(self):
        super().__init__(convolution(3, 64, 7, nn.ReLU(), nn.MaxPool2d(3, 2, 1), stride=2))
        for before, after in pairwise([64, 64, 64, 128, 128, 256, 256, 512, 512]):
            main = convolution(before, after, 3, nn.ReLU(), convolution(after, after, 3), stride=after // before)
            shortcut = nn.Identity() if before == after else convolution(before, after, 1, stride=2)
            self.extend([Sum([main, shortcut]), nn.ReLU()])
        self.extend(classifier(512))


class MobileNet(nn.Sequential):
    """MobileNetV2."""

    def __init__(self):
        depthwise = convolution(32, 32, 3, nn.ReLU6(), groups=32)
        super().__init__(convolution(3, 32, 3, nn.ReLU6(), stride=2), depthwise, convolution(32, 16, 1))
        for before, after in pairwise([16, *[24] * 2, *[32] * 3, *[64] * 4, *[96] * 3, *[160] * 3, 320]):
            wide, stride = 6 * before, 1 if after in (before, 96, 320) else 2
            depthwise = convolution(wide, wide, 3, nn.ReLU6(), stride=stride, groups=wide)
            block = convolution(before, wide, 1, nn.ReLU6(), depthwise, convolution(wide, after, 1))
            self.append(Sum([block, nn.Identity()]) if before == after else block)
        self.extend([convolution(320, 1280, 1, nn.ReLU6()), *classifier(1280)])


class UNet(nn.Module):
    def __init__(self, widths=(32, 64, 128, 256, 512)):
        super().__init__()
        self.down = nn.ModuleList(map(double_convolution, (3, *widths), widths))
        self.grow = nn.ModuleList(nn.ConvTranspose2d(2 * width, width, 2, 2) for width in widths[-2::-1])
        self.up = nn.ModuleList(double_convolution(2 * width, width) for width in widths[-2::-1])
        self.head = nn.Conv2d(widths[0], 2, 1)

    def forward(self, image):
        levels = [self.down[0](image)]
        for down in self.down[1:]:
            levels.append(down(functional.max_pool2d(levels[-1], 2)))
        x = levels.pop()
        for grow, up in zip(self.grow, self.up):
            x = up(torch.cat([levels.pop(), grow(x)], 1))
        return self.head(x)


class Tagger(nn.Module):
    """Two layers of a GRU in both directions, and the odds of each word's tags."""

    def __init__(self, words, width=256):
        super().__init__()
        self.embedding, self.head = nn.Embedding(words, 128), nn.Linear(2 * width, 17)
        self.gru = nn.GRU(128, width, 2, batch_first=True, bidirectional=True)

    def forward(self, tokens):
        return self.head(self.gru(self.embedding(tokens))[0]).softmax(-1)
