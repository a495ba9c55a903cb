"""Gives one attack its context for crafting."""

from functools import cached_property

import numpy as np
from torch import Tensor

from flray.adversary.attendance import Attendance
from flray.adversary.binding import Binding
from flray.adversary.knowledge import AttackerView
from flray.adversary.own_data import OwnData
from flray.adversary.senders import Senders
from flray.adversary.simulated_server import SimulatedServer
from flray.attacks.base import CraftContext
from flray.attacks.line import Line, simulated_line
from flray.attacks.threat import Role
from flray.cell.setup import Setup
from flray.clients.reports import Reporter
from flray.component import checked_vector
from flray.defenses.base import Aggregate
from flray.errors import CellError


class RoleGroup:
    """The round's attackers that run one attack. They reach the round through `view` alone."""

    def __init__(
        self,
        setup: Setup,
        role: Role,
        true: dict[int, int],
        view: AttackerView,
        model: Tensor,
        reporter: Reporter,
        binding: Binding | None = None,
    ) -> None:
        """`true` has each attacker's real count of samples, or under gossip its weight."""
        self._config, self._role, self._view = setup.config, role, view
        self._model, self._reporter, self._binding = model, reporter, binding
        self.senders = Senders(setup.config, role, true, model, reporter)
        self._samples = self.senders.samples
        self._others_samples = view.samples - sum(true.values())

    def context(self, own: OwnData, rng: np.random.Generator) -> CraftContext:
        view, round, samples = self._view, self._view.state.round, sum(self._samples.values())
        ends = (self._config.rounds, self._config.attack.stop, self._role.attack.stop)
        return CraftContext(
            round=round,
            rng=rng,
            model=self._model,
            honest=view.honest if self._role.attack.needs_honest else view.honest[:0],
            participants=view.participants,
            attacker_share=samples / (samples + self._others_samples),
            server_lr=self._config.server.lr,
            simulate=self._simulate,
            fork=lambda: self._server,
            layers=dict(view.server.layout.layers),
            line=self._line,
            attackers=tuple(self._samples),
            honest_clients=view.clients if self._role.attack.needs_honest else (),
            own=own,
            last_round=min(filter(None, ends)) if self._role.attack.needs_last_round else None,  # type: ignore[arg-type]
        )

    def _simulate(self, malicious: Tensor) -> Aggregate:
        return self._server.simulate(malicious)

    def _line(self, origin: Tensor, direction: Tensor) -> Line:
        who, view = f"{self._role.attack.title}, for `line`,", self._view
        origin, direction = (checked_vector(v, self._model, who) for v in (origin, direction))
        # The fast path takes all other rows for honest ones, when it measures a distance.
        is_mixed = len(self._server.others) > len(view.honest) and not self._role.own_only
        fast = None if is_mixed else self._server.fast_line(origin, direction)
        return fast or simulated_line(self._simulate, view.honest, origin, direction)

    @cached_property
    def _server(self) -> SimulatedServer:
        if not (attack := self._role.attack).needs_honest:
            raise CellError(f"{attack.title} simulates the server: set `needs_honest = True`.")
        view, (others, reports) = self._view, self._view.others
        return SimulatedServer(
            server=view.server.for_parameters(),
            state=view.state,
            attackers=self._samples,
            others=others,
            first_reports=reports,
            imitated=view.reports,
            lie=self.senders.claims,
            first_reporter=self._reporter,
            as_rows=self.senders.as_rows,
            is_exposed=attack.writes_in_place,
            binding=self._binding,
            attendance=Attendance.of(view.server, view.state, [*self._samples], reports),
        )
