"""flray's own metrics, which Ray's exporter serves to Prometheus with the prefix `ray_`."""

from ray.util.metrics import Counter, Gauge


class GridTelemetry:
    def __init__(self, experiment: str) -> None:
        # Ray raises on a tag that is not ASCII.
        self._tags = {"experiment": experiment.encode("ascii", "backslashreplace").decode()}
        self._rounds = Counter("flray_rounds", "Finished rounds.", ("experiment",))
        # A gauge: Ray's counters cannot show 0, so Prometheus would miss the step from 0 to 1.
        self._restarts = Gauge("flray_restarts", "Cells resumed after a loss.", ("experiment",))
        self._restarted = 0
        self._seconds = Counter("flray_phase_seconds", "Time by phase.", ("experiment", "phase"))

    def count_round(self, metrics: dict[str, float]) -> None:
        self._rounds.inc(tags=self._tags)
        self._restarts.set(self._restarted, self._tags)  # or Ray drops it as stale
        for name, spent in metrics.items():
            group, _, phase = name.partition("/")
            if group == "seconds" and phase != "round" and spent > 0:
                self._seconds.inc(spent, self._tags | {"phase": phase})

    def count_restart(self) -> None:
        self._restarted += 1
        self._restarts.set(self._restarted, self._tags)


def crypto_queue(runner: int) -> Gauge:
    """The gauge of a cell runner's crypto queue. Dashboards know the runner as `lane`."""
    gauge = Gauge("flray_crypto_queue", "Chunks that wait for the crypto pool.", ("lane",))
    return gauge.set_default_tags({"lane": str(runner)})
