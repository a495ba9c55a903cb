"""Runs jobs/real/heart.yaml, and sets each hospital's accuracy beside scikit-learn's.

python -m benchmarks.hospitals PATH_OF_THE_CSV [KEY=VALUE ...]
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import balanced_accuracy_score, roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import flray
from flray.config.job import load_job
from flray.data.dataset import Dataset
from flray.home import flray_home
from flray.tracking.store import open_store, quiet_mlflow

JOB = Path(__file__).parents[1] / "jobs" / "real" / "heart.yaml"
SCORES = ["accuracy", "balanced_accuracy", "auc"]


def pooled(data: Dataset) -> dict[str, float]:
    """With its default penalty, on the inputs and the split that flray makes."""
    model = make_pipeline(StandardScaler(), LogisticRegression(max_iter=10_000))
    chances = model.fit(data.x_train, data.y_train).predict_proba(data.x_test)
    is_right = chances.argmax(axis=1) == data.y_test
    return {
        "accuracy": is_right.mean(),
        "balanced_accuracy": balanced_accuracy_score(data.y_test, chances.argmax(axis=1)),
        "auc": roc_auc_score(data.y_test, chances, multi_class="ovr"),
    } | {
        name: is_right[data.clients.test == at].mean() for at, name in enumerate(data.clients.names)
    }


def by_hospital(result: flray.Result) -> dict[str, float]:
    with quiet_mlflow(), tempfile.TemporaryDirectory() as scratch:
        client = open_store(flray_home()).client
        file = client.download_artifacts(result.run_id, "client_accuracy.csv", scratch)
        return pandas.read_csv(file, index_col="client_name")["accuracy"].to_dict()


def main(path: str, *overrides: str) -> None:
    overrides = (f"data.path={path}", *overrides)
    data = load_job(JOB, overrides).variants[0].config.data.dataset()
    runs = pandas.DataFrame(
        {"model": str(result.cell["defense"])}
        | {score: result.metrics[score] for score in SCORES}
        | by_hospital(result)
        for result in flray.run(JOB, overrides)
    )
    print(
        "Test rows:",
        dict(zip(data.clients.names, np.bincount(data.clients.test).tolist(), strict=True)),
    )
    print("| |", " | ".join(runs.columns[1:]), "|")
    print("| scikit-learn, pooled |", " | ".join(f"{v:.3f}" for v in pooled(data).values()), "|")
    for model, seeds in runs.groupby("model", sort=False):
        cells = (f"{seeds[key].mean():.3f} ± {seeds[key].std():.3f}" for key in runs.columns[1:])
        print(f"| {model} |", " | ".join(cells), "|")


if __name__ == "__main__":
    main(*sys.argv[1:])
