"""Plugins written against the release. Their text is part of the pinned cell ids."""

from math import prod

import torch
from torch import nn

import flray


class Normed(flray.Model):
    def build(self, data):
        hidden = [nn.Linear(prod(data.sample), 8), nn.BatchNorm1d(8), nn.Dropout(0.1), nn.ReLU()]
        return nn.Sequential(nn.Flatten(), *hidden, nn.Linear(8, data.classes))


class Smoothed(flray.Rule):
    """Has state from the start, and a private attribute that lasts from round to round."""

    _calls: int = 0

    def model_post_init(self, context):
        self.state["last"] = torch.zeros(())

    def aggregate(self, updates, context):
        self._calls += 1
        mean = updates.mean(dim=0)
        context.log("loss", context.holdout.loss(mean))
        self.state["last"] = self.state["last"] / self._calls + mean
        return self.state["last"]


class Alternate(flray.Selector):
    def select(self, reports, context):
        return [(report.client + context.round) % 2 for report in reports]

    def accept(self, step_norm, selected, context):
        return context.round != 2


class Shrinks(flray.Attack):
    """Changes the network after training, by a count of its own rounds."""

    def after_training(self, x, y, context):
        context.state["rounds"] = context.state.get("rounds", 0) + 1
        context.network.parameters.mul_(1 - 0.1 * context.state["rounds"])


class NotFinite(flray.Attack):
    def craft(self, updates, context):
        return updates / (context.round % 2)
