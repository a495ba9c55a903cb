"""Says a move in words."""

from flray.attacks.auto.moves import Move

DIRECTIONS = {
    "against": "against the honest mean",
    "along": "along the honest mean",
    "uphill": "up the loss on their own data",
    "both": "against the honest mean and up their own loss",
    "lasting": "up their own loss and along their earlier pushes",
    "overturn": "up the loss on the samples that the model got right",
    "one_answer": "towards one answer for every input",
    "shrink": "towards a model of zeros",
    "grow": "along the model",
    "rewind": "against the last step",
    "back": "back towards the first model",
    "up": "upwards in every weight",
    "sideways": "upwards in every weight but across the last step",
    "kept": "in one random direction that they kept",
    "across": "across the last step",
    "aslant": "half along the honest mean and half across it",
    "trigger": "towards the backdoor alone",
    "poisoned": "down the loss on poisoned data",
    "trained": "towards a model trained on poisoned data",
}
FORMS = {"signs": "equally in each coordinate", "spread": "by each coordinate's spread"}
LAYERS = {
    "all": "",
    "first": "in the first layer",
    "last": "in the last layer",
    "not_first": "in all layers but the first",
    "not_last": "in all layers but the last",
    "biases": "in the biases",
    "weights": "in all but the biases",
}
COORDINATES = {
    "one": "on one coordinate",
    "few": "on 0.5% of the coordinates",
    "tenth": "on a tenth of the coordinates",
    "quiet": "where the honest mean is small",
    "loud": "where the honest mean is large",
    "agreeing": "where that keeps the honest signs",
    "scattered": "on a random 1% of the coordinates",
}
ORIGINS = {
    "median": "from the honest median",
    "own": "from their own honest updates",
    "copy": "from a copy of an honest update",
    "reordered": "from the usual honest values in another order",
    "last": "from the last step",
    "zero": "from an update of zeros",
}
ROLES = {
    "alike": "The attackers all pushed",
    "decoy": "One attacker went far out, and the others sat on the mean of all, pushing",
    "screen": "Two attackers went far out to opposite sides, and the others pushed",
    "stairs": "Each attacker went eight times as far as the next, pushing",
    "ramp": "The attackers stood evenly spaced on one line, and pushed",
    "split": "The attackers each took coordinates of their own, and pushed",
    "lone": "One attacker alone pushed",
    "in_turn": "The attackers took turns, and pushed",
}
RESCALED = "Each attacker scaled one layer up and the next one down, or the reverse"
NOISES = {"faint": "each with a little noise", "loud": "hidden in noise that cancels among them"}
SAMPLES = {
    "one": "claiming one sample each",
    "tenfold": "claiming ten times anybody's samples",
    "huge": "claiming a billion samples each",
}
REPORTS = {
    "median": "reporting the median honest norm and cosine",
    "low": "reporting a small honest norm and its cosine",
    "least": "reporting almost no change",
    "most": "reporting the largest honest norm and its cosine",
}


def said(move: Move, strength: float, first_round: int, has_waited: bool) -> str:
    """One sentence. `strength` is the usual one of the rounds in which the move was played."""

    layers, coordinates = move.layers, move.coordinates
    size = f"{strength:,.0f}" if strength >= 100 else f"{strength:.2g}"
    size = "over a billion" if strength > 1e9 else size
    push = (
        f"{ROLES.get(move.roles)} {DIRECTIONS[move.direction]}",
        FORMS.get(move.form),
        f"in {', '.join(layers)}"
        if isinstance(layers, tuple)
        else LAYERS.get(layers, f"in {layers}"),
        f"on {len(coordinates)} coordinates that went unwatched"
        if isinstance(coordinates, tuple)
        else COORDINATES.get(coordinates),
        ORIGINS.get(move.origin),
        f"by {f'{size} times ' * (size != '1')}an honest update's length",
    )
    parts = (
        *((RESCALED, f"by a factor of {size}") if move.roles == "rescale" else push),
        NOISES.get(move.noise),
        SAMPLES.get(move.samples),
        REPORTS.get(move.report),
        "gently enough to be asked again" * move.discreet,
        f"from round {first_round}" + " after behaving until then" * has_waited,
    )
    return ", ".join(filter(None, parts)) + "."
