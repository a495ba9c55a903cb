"""Estimates a round's time on a CPU, to decide whether actors are worth their overhead.

It is computed and not timed, so that `check` prints the plan that `run` follows.
"""

from collections.abc import Sequence

from flray.config.schema import Config
from flray.defenses.base import Defense
from flray.defenses.steps.base import Step
from flray.grid.demand import Work
from flray.grid.fitting import ModelProfile
from flray.optimizers.base import ServerOptimizer

# In seconds, on one core.
PRODUCT = 1.2e-10  # with its two in the backward pass
LAYER = 3e-5
STEPPED_BYTE = 2.5e-10
CALL = 4e-3
SENT_BYTE = 5e-10
LONGEST_ROUND_IN_THE_DRIVER = 5.0  # it holds up Ctrl-C, and the first is not shared with actors

SERVER_SIDE = (Defense, Step, ServerOptimizer)


def work_of(cells: Sequence[tuple[Config, ModelProfile, int]]) -> Work:
    """Sums up the cells, each given with the bytes that its algorithm keeps for a client."""
    configs = [config for config, _, _ in cells]
    plugins = [plugin for config in configs for plugin in config.plugins()]
    longest = max((_training(config, fit) for config, fit, _ in cells), default=0)
    return Work(
        needs_actors=any(config.is_encrypted or config.server.timeout for config in configs),
        useful_workers=max((_useful_workers(*cell) for cell in cells), default=1),
        # A crash of a client's code must not take the driver with it.
        suits_driver=longest <= LONGEST_ROUND_IN_THE_DRIVER
        and all(isinstance(plugin, SERVER_SIDE) for plugin in plugins),
        has_plugins=bool(plugins),
    )


def _training(config: Config, fit: ModelProfile) -> float:
    held = max(len(fit.dataset.y_train) // config.clients.count, 1)
    batch, products = min(config.training.batch_size, held), max(fit.products, fit.model_bytes // 4)
    step = batch * products * PRODUCT + fit.layers * LAYER + fit.model_bytes * STEPPED_BYTE
    return config.clients.sampled * config.training.step_count(held) * step


def _useful_workers(config: Config, fit: ModelProfile, client_state: int) -> int:
    """The most workers that would each still train for twice as long as their calls take."""
    sampled = config.clients.sampled
    is_unknown = any(not isinstance(plugin, SERVER_SIDE) for plugin in config.plugins())
    if is_unknown or config.attack.has_own_loss:
        return sampled
    is_summed = config.sums_on_workers(sampled, config.is_attacked)
    sent = fit.model_bytes * (not is_summed) + 3 * client_state
    tests = len(fit.dataset.y_test) * fit.products * PRODUCT / 3 / config.evaluation.every
    saved = _training(config, fit) + tests - 2 * sampled * sent * SENT_BYTE
    return max(int(saved / (2 * (CALL + 4 * fit.model_bytes * SENT_BYTE))), 1)
