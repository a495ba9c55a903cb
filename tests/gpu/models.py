"""Models as users write them, with the layers that a GPU treats in its own way."""

from torch import nn

import flray


class Convolved(flray.Model):
    """Has BatchNorm, and draws no random numbers, which would differ between devices."""

    def build(self, data):
        layers = [nn.Conv2d(data.sample[0], 2, 4, stride=4, bias=False), nn.BatchNorm2d(2)]
        return nn.Sequential(*layers, nn.Tanh(), nn.Flatten(), nn.LazyLinear(data.classes))


class RowByRow(nn.Module):
    def __init__(self, body, data):
        super().__init__()
        self.first, self.body = nn.Linear(data.sample[-1], 4), body
        self.head = nn.Linear(4, data.classes)

    def forward(self, x):
        rows = self.first(x[:, 0, ::4])
        if not isinstance(self.body, nn.RNNBase):
            return self.head(self.body(rows).mean(dim=1))
        self.body.flatten_parameters()
        return self.head(self.body(rows)[0][:, -1])


class Recurrent(flray.Model):
    frozen: bool = False

    def build(self, data):
        body = nn.GRU(4, 4, batch_first=True)
        return RowByRow(body.requires_grad_(False).eval() if self.frozen else body, data)


class Attending(flray.Model):
    def build(self, data):
        return RowByRow(nn.TransformerEncoderLayer(4, 1, 4, dropout=0, batch_first=True), data)
