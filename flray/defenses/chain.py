"""Runs a rule behind its steps, and traces its weights back to the clients."""

from dataclasses import replace
from itertools import takewhile
from math import prod

import torch
from torch import Tensor

from flray.arithmetic.matrix import UpdateMatrix
from flray.arithmetic.span import Span, suits_a_span
from flray.component import checked_vector
from flray.defenses.base import Aggregate, Choice, MatrixRule, Rule, checked_weights
from flray.defenses.context import DefenseContext
from flray.defenses.steps.base import MatrixStep, Step, checked_transform
from flray.errors import CellError

WORTH_A_SPAN = 1 << 18  # values


def works_on_matrix(part: Rule | Step) -> bool:
    """A subclass of a built-in may have replaced the method that leads to `on_matrix`."""
    if isinstance(part, Step):
        return type(part).transform is MatrixStep.transform
    return type(part).aggregate is MatrixRule.aggregate


def needs_whole_matrix(rule: Rule) -> Rule | Step | None:
    """The first part that is not written in the operations of `UpdateMatrix`, if there is one."""
    parts: tuple[Rule | Step, ...] = (*rule.steps, rule)
    own_way = None if type(rule).apply is Rule.apply else rule
    return next((part for part in parts if not works_on_matrix(part)), own_way)


def reads_coordinates(rule: Rule) -> Rule | Step | None:
    """The first part for which inner products are not enough, if there is one."""
    return needs_whole_matrix(rule) or (rule if getattr(rule, "ranks_coordinates", 0) else None)


def apply_rule(rule: Rule, rows: UpdateMatrix, context: DefenseContext) -> Choice:
    """As `rule.apply`, but what the rule does not read is never formed."""
    if type(rule).apply is Rule.apply:
        return run_chain(rule, rows, context)
    update, weights = rule.apply(rows.matrix(), context)
    return Choice(UpdateMatrix(update[None]), weights)


def run_chain(rule: Rule, rows: UpdateMatrix, context: DefenseContext) -> Choice:
    mixings, contexts, is_traced = [], [], True
    for place, step in enumerate(rule.steps):
        contexts.append(context)
        count = len(rows)
        rows, mixing = _transform(step, _fastest(rows, rule.steps[place:]), context)
        if mixing is not None:
            mixings.append(mixing)
        if len(rows) != count or (mixing is not None and not step.keeps_senders):
            is_tracked = rule.tracks_clients or any(each.tracks_clients for each in rule.steps)
            if step.keeps_senders and is_tracked:
                raise CellError(f"{step.title} changes the rows: set `keeps_senders = False`.")
            is_traced &= mixing is not None
            context = _of_groups(context, len(rows), mixing)
    result, weights = _choose(rule, rows, context)
    for step, step_context in zip(rule.steps, contexts, strict=True):
        if _finishes(step):
            update = result.vector()
            update = checked_vector(
                step.finish(update, step_context), update, f"{step.title}.finish"
            )
            result = UpdateMatrix(update[None])
    if weights is None or not is_traced:
        return Choice(result)
    for mixing in reversed(mixings):
        weights = weights @ mixing
    return Choice(result, weights)


def _fastest(rows: UpdateMatrix, steps: tuple[Step, ...]) -> UpdateMatrix:
    """A span pays where a step will mix the rows before any reads them."""
    if type(rows) is not UpdateMatrix or prod(rows.stored().shape) < WORTH_A_SPAN:
        return rows
    mixes = any(isinstance(s, MatrixStep) and s.mixes for s in takewhile(works_on_matrix, steps))
    return Span.of(rows.stored()) if mixes and suits_a_span(rows.stored()) else rows


def _transform(
    step: Step, rows: UpdateMatrix, context: DefenseContext
) -> tuple[UpdateMatrix, Tensor | None]:
    if isinstance(step, MatrixStep) and works_on_matrix(step):
        return step.on_matrix(rows, context)
    updates, mixing = checked_transform(step, rows.matrix(), context)
    return UpdateMatrix(updates), mixing


def _choose(rule: Rule, rows: UpdateMatrix, context: DefenseContext) -> Choice:
    if isinstance(rule, MatrixRule) and works_on_matrix(rule):
        result, weights = rule.on_matrix(rows, context)
    else:
        found = rule.aggregate(matrix := rows.matrix(), context)
        update, weights = found if isinstance(found, Aggregate) else (found, None)
        result = UpdateMatrix(checked_vector(update, matrix[0], f"{rule.title}.aggregate")[None])
    return Choice(result, None if weights is None else checked_weights(rule, weights, len(rows)))


def _finishes(step: Step) -> bool:
    if type(step).finish is MatrixStep.finish:
        return isinstance(step, MatrixStep) and bool(step.noise_deviation)
    return type(step).finish is not Step.finish


def _of_groups(context: DefenseContext, count: int, mixing: Tensor | None) -> DefenseContext:
    samples = torch.ones(count, dtype=torch.float64)
    if mixing is not None:
        samples = (mixing > 0).double() @ context.samples
    return replace(context, clients=list(range(-count, 0)), samples=samples, notes={})
