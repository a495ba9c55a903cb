"""Finds the attacks, defences and measurements that cannot work under a cell's task."""

from flray.attacks.base import Attack
from flray.attacks.label_flip import Mislabelling
from flray.attacks.threat import parts_of
from flray.component import Component
from flray.config.cell_settings import CellSettings
from flray.data.dataset import Unsuited
from flray.tasks.base import Task


def attack_incompatibility(attack: Attack, task: Task) -> Unsuited | None:
    for part in (attack, *parts_of(attack)):
        if found := _lacks_classes(part, task, "attack"):
            return found
        if isinstance(part, Mislabelling) and not task.has_wrong_labels:
            return Unsuited(
                f"{part.title} makes labels wrong, and the task {task.title} does not say how. "
                f"Choose another attack, or define {task.title}.wrong_labels.",
                "attack",
            )
    if attack.has_goal and not task.has_right_answers:
        return Unsuited(
            f"{attack.title} is a targeted attack, and the task {task.title} cannot tell when it "
            f"succeeds. Use an untargeted attack, or define {task.title}.is_right.",
            "attack",
        )
    return None


def incompatibility(config: CellSettings) -> Unsuited | None:
    task = config.task
    if reason := attack_incompatibility(config.attack, task):
        return reason
    if config.evaluation.inversion and not task.takes_soft_labels:
        return Unsuited(
            f"inversion guesses each label as probabilities of the classes, and the task "
            f"{task.title} does not declare that its loss takes those. Leave evaluation.inversion "
            "out, or set `takes_soft_labels = True` in the task.",
            "evaluation.inversion",
        )
    found = (_lacks_classes(part, task, "defense") for part in (config.defense, *config.steps))
    return next(filter(None, found), None)


def _lacks_classes(component: Component, task: Task, key: str) -> Unsuited | None:
    if not component.needs_classes or task.has_classes:
        return None
    fix = ", or set `has_classes = True` in a task that has them" * (task.labels == "classes")
    return Unsuited(
        f"{component.title} works on classes and their logits, which the task {task.title} does "
        f"not have. Choose another {key}{fix}.",
        key,
    )
