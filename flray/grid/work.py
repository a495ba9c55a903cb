"""Estimates a round's time on a CPU, to decide whether actors are worth their overhead.

It is computed and not timed, so that `check` prints the plan that `run` follows.
"""

import re
from collections.abc import Sequence

from flray.component import Component
from flray.config.schema import Config
from flray.defenses.base import Defense
from flray.defenses.steps.base import Step
from flray.grid.demand import Work
from flray.grid.fitting import ModelProfile
from flray.models.logistic import Logistic
from flray.models.mlp import Mlp
from flray.optimizers.base import ServerOptimizer
from flray.plugins import live, source_of
from flray.selection.base import Selection
from flray.training.dense import LARGEST_BATCH

# In seconds, on one core. A product of the forward pass counts with its two in the backward pass.
PRODUCT = 1.2e-10
CONVOLVED_PRODUCT = 6e-11
COMPILED_PRODUCT = 3e-11  # with the step, and no time for a layer
LAYER = 3e-5
STEPPED_BYTE = 2.5e-10
SAMPLE = 4e-7
CLIENT = 4e-4
CALL = 4e-3
SENT_BYTE = 5e-10
CODED_BYTE = 1e-9
START = 6.0  # of Ray and an actor, which imports torch and compiles its kernels
LONGEST_ROUND_IN_THE_DRIVER = 5.0  # it holds up Ctrl-C, and the first is not shared with actors

IMPORTS_RAY = re.compile(rb"\b(import|from)\b.*\bray\b")
SERVER_SIDE = (Defense, Step, ServerOptimizer, Selection)


def work_of(cells: Sequence[tuple[Config, ModelProfile, int]]) -> Work:
    """Sums up the cells, each given with the bytes that its algorithm keeps for a client."""
    configs = [config for config, _, _ in cells]
    plugins = [plugin for config in configs for plugin in config.plugins()]
    longest = max((_training(config, fit) for config, fit, _ in cells), default=0)
    return Work(
        needs_actors=any(config.is_encrypted or config.server.timeout for config in configs),
        useful_workers=max((_useful_workers(*cell) for cell in cells), default=1),
        suits_driver=longest <= LONGEST_ROUND_IN_THE_DRIVER,
        has_plugins=bool(plugins),
        has_client_plugins=any(not isinstance(plugin, SERVER_SIDE) for plugin in plugins),
        may_call_ray=any(map(_may_call_ray, {each.reference: each for each in plugins}.values())),
        is_unknown=any(map(_is_unknown, configs)),
    )


def _may_call_ray(plugin: Component) -> bool:
    """Whether its files import Ray, or flray has not read them."""
    if not (source := source_of(plugin.reference)):
        return live.is_live(plugin)
    return any(map(IMPORTS_RAY.search, source.files.values()))


def _is_unknown(config: Config) -> bool:
    has_plugin = any(not isinstance(plugin, SERVER_SIDE) for plugin in config.plugins())
    return has_plugin or config.attack.has_own_loss


def _product(config: Config) -> float:
    model, training = config.model, config.training
    if not model.is_built_in or model.reads_text:
        return PRODUCT
    if not isinstance(model, Mlp | Logistic):
        return CONVOLVED_PRODUCT
    is_plain = (training.optimizer, training.precision) == ("sgd", "float32")
    is_compiled = is_plain and not training.augment and training.batch_size <= LARGEST_BATCH
    return COMPILED_PRODUCT if is_compiled else PRODUCT


def _training(config: Config, fit: ModelProfile) -> float:
    held = max(len(fit.dataset.y_train) // config.clients.count, 1)
    batch, products = min(config.training.batch_size, held), max(fit.products, fit.model_bytes // 4)
    product = _product(config)
    step = batch * (SAMPLE + products * product)
    if product != COMPILED_PRODUCT:
        step += fit.layers * LAYER + fit.model_bytes * STEPPED_BYTE
    coding = fit.model_bytes * CODED_BYTE * bool(config.code)
    steps = config.training.step_count(held) * (1 + config.algorithm.has_own_model)
    return config.clients.sampled * (CLIENT + steps * step + coding)


def _useful_workers(config: Config, fit: ModelProfile, client_state: int) -> int:
    """The most workers that would each still train for twice as long as their calls take."""
    sampled = config.clients.sampled
    if _is_unknown(config):
        return sampled
    is_summed = config.sums_on_workers(sampled, config.is_attacked)
    client_state += fit.model_bytes * config.keeps_errors
    sent = fit.model_bytes * (not is_summed) + 3 * client_state
    tests = len(fit.dataset.y_test) * fit.products * _product(config) / 3 / config.evaluation.every
    if config.gossip:  # every node's model travels too, and is scored
        sent, tests = 2 * sent, tests * sampled
    saved = _training(config, fit) + tests - 2 * sampled * sent * SENT_BYTE
    if saved * config.rounds < 2 * START:  # a second worker would take over half of it
        return 1
    return max(int(saved / (2 * (CALL + 4 * fit.model_bytes * SENT_BYTE))), 1)
