"""Enlarges the default holdout of a job that tunes, since trials are scored on it."""

from dataclasses import replace

from flray.config.expansion import Variant


def with_room_to_tune(variants: list[Variant]) -> list[Variant]:
    """The default becomes `large` in every cell, so that untuned cells train on the same rows."""
    if not any(variant.tuned for variant in variants):
        return variants
    return [_enlarged(each) if each.config.data.holdout is None else each for each in variants]


def _enlarged(variant: Variant) -> Variant:
    data = variant.config.data.model_copy(update={"holdout": "large"})
    return replace(variant, config=variant.config.model_copy(update={"data": data}))
