"""Machine code that takes many clients from their models to their updates, in one call.

It calls `dense_kernel` for each. Several threads can make the same call at once, each with its own
scratch space, and then each takes the next client that is left.
"""

from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

from flray.arithmetic.machine_code import FLOAT, INDEX, Program, lanes


class ClientEntry(NamedTuple):
    """What the kernel knows of one client. All but the epochs are addresses."""

    kernel: int
    model: int
    x: int
    scaling: int
    first_epoch: int
    epochs: int
    update: int
    momentum: int = 0
    next_momentum: int = 0


@lru_cache(64)
def rounds_kernel(size: int, is_dsgd: bool) -> Callable:
    """The function for a model of `size` weights. `taken` counts the clients, and starts at zero.

    Epoch e has the `rows` and `labels` from `starts[e]` to `starts[e + 1]`, and the sum of its
    batches' losses goes to `losses[e]`. Under dsgd a client's one epoch is one batch, and `beta`
    is the momentum across rounds.
    """
    floats, indices = [FLOAT], [INDEX]
    program = Program(
        *(floats, floats, floats, indices, indices, indices, indices, indices, floats),
        *(INDEX, INDEX, FLOAT, FLOAT, FLOAT, FLOAT),
    )
    own, out, scratch, taken, table, starts, rows, labels, losses, *rest = program.arguments
    count, batch, lr, beta, decay, one_less_beta = rest
    with program.shared_loop(taken, count) as client:
        place = table + client * len(ClientEntry._fields)
        entry = {name: place[at] for at, name in enumerate(ClientEntry._fields)}
        model, x, scaling, update, before, after = (
            entry[name].as_pointer()
            for name in ("model", "x", "scaling", "update", "momentum", "next_momentum")
        )
        if not is_dsgd:
            for at, width in program.tiles(size, lanes()):
                (own + at).store((model + at).load(width), width)
                (out + at).store(program.zeros(), width)
        with program.loop(entry["epochs"]) as done:
            epoch = entry["first_epoch"] + done
            start, stop = starts[epoch], starts[epoch + 1]
            losses[epoch] = program.call_at(
                entry["kernel"],
                *(model if is_dsgd else own, out, scratch, x, scaling),
                *(rows + start, labels + start, stop - start, batch, lr, beta, decay),
            )
        for at, width in program.tiles(size, lanes()):
            if is_dsgd:
                momentum = (before + at).load(width) * beta.spread()
                momentum += (out + at).load(width) * one_less_beta.spread()
                (after + at).store(momentum, width)
                (update + at).store(momentum * (lr * -1).spread(), width)
            else:
                (update + at).store((own + at).load(width) - (model + at).load(width), width)
    return program.returning(program.number(0))
