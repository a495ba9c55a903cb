# For the reference page: what each was run beside, how closely it agrees, and the parameters that
# give the authors' version. The figures are from benchmarks/authors and benchmarks/cross_check.py.
adaptive:
  against: Nothing. Its search is flray's own; Shejwalkar and Houmansadr write one for each rule.
alie:
  against: The authors' code, and ByzFL for the search.
  agreement: 1e-7; the search gives the same result.
  authors: "`z: 1.5, deviation: population, knowledge: own`"
badnets:
  against: FLPoison and BackFed.
  agreement: The same pixels.
  authors: "The paper is not federated. These two have `pattern: white`, a `size` and a `place`."
dba:
  against: The authors' code.
  agreement: The same pixels.
  authors: >-
    `place: corner, pattern: white, thickness: 1, poison: 0.3125, epochs: 10, lr: 0.05`, beside
    honest clients' one epoch at 0.1.
dissensus:
  against: Nothing but a case worked by hand. At `epsilon` 1 it is `isolation`.
isolation: &wu
  against: Wu, Chen and Ling's code, over 60 rounds of gossip.
  agreement: 5e-7
mean_flip:
  <<: *wu
  authors: They call it sign flipping.
mean_noise:
  against: Nothing but a case worked by hand.
  authors: They call it the Gaussian attack.
fang:
  against: Shejwalkar and Houmansadr's code for Krum; Blades and SAFEFL for the trimmed mean.
  agreement: >-
    For Krum the same signs, and lambda within a factor of 1.6, since they halve it from another
    bound. For the trimmed mean the same range of each coordinate, to 1e-3 over 3,000 draws.
  authors: "As all three run it: a fixed `target`, and `extremes: updates`, which goes less far."
fedattack:
  against: Nothing. The authors' code ranks a recommender's items, and has no form for classifiers.
free_rider:
  against: SignGuard and the code of Fraboni et al. We found none by the author.
  agreement: Exact; with `noise`, the same deciles within 2%.
gaussian:
  against: ByzFL and SignGuard's code.
  agreement: The same deciles, to 5e-3 over 400,000 draws.
ipm:
  against: ByzFL, also for the search, and Karimireddy et al.'s code.
  agreement: 2e-7; the search gives the same result.
  authors: "`epsilon: 0.1`; ByzFL's benchmark has `epsilon: search`."
label_flip:
  against: FLPoison and SAFEFL.
  agreement: The same labels.
  authors: "The defaults are those of both. Barros et al. have `mode: random, poison: 0.5`."
lml:
  against: laplace-torch, for the marginal likelihood. We found no code by the authors.
  agreement: In the tests, with the gradient checked numerically.
mimic:
  against: The authors' code, over 7 rounds.
  agreement: The same client in every round.
min_max:
  against: The authors' code, in all three directions.
  agreement: 1e-4, the precision of their search.
min_sum:
  against: The authors' code, in all three directions.
  agreement: 1e-4, the precision of their search.
model_flip: &zhou
  against: Nothing but cases worked by hand. We found no code for this paper.
neurotoxin:
  against: The authors' code.
  agreement: The same mask.
  authors: >-
    They also set `epochs` and `lr`. Their clean data is 30 other clients'; here it is the
    attacker's own.
random_model: *zhou
sign_flip:
  against: FLPoison and SignGuard's code.
  agreement: Exact.
stat_opt:
  against: The code of Shejwalkar and Houmansadr, whose form of Fang's attack this is.
  agreement: The same signs. The length is flray's choice.
targeted_label_flip:
  against: The authors' code.
  agreement: The same labels.
word_trigger:
  against: The authors' code for inserting the word, given our places.
  agreement: The same tokens.
  authors: "`anywhere: true`"
bridge:
  <<: *wu
  authors: This is Wu, Chen and Ling's trimmed mean. We have not run the code of Fang et al.
ios:
  <<: *wu
  authors: "They tell each node its true number of attackers: list those in `protocol.f`."
self_centered_clipping:
  <<: *wu
  authors: "Wu, Chen and Ling use `radius: 0.3`, and 0.1 on IID data."
bulyan:
  against: Flower, and Shejwalkar and Houmansadr's code.
  agreement: 1e-6 with Flower. The other counts one neighbour fewer, and differs in up to 1 pick of 15.
centered_clipping:
  against: The authors' code and ByzFL, over 3 rounds.
  agreement: 2e-7
  authors: "`radius: 10, iterations: 3`, on gradients."
dnc:
  against: FLPoison and SAFEFL, on all coordinates.
  agreement: 2e-7
fedavg: &both
  against: ByzFL and Flower.
  agreement: 1e-6
fedequal:
  against: Nothing. It is flray's reading, and we found no code.
flame:
  against: FLPoison on `models` and SAFEFL on `updates`, without the noise.
  agreement: 2e-7. Each scales the noise in another way.
fltrust:
  against: FLPoison and SAFEFL.
  agreement: 3e-7
foolsgold:
  against: The authors' code for deep networks, over 3 rounds.
  agreement: The same weights. They do not divide by the weights' sum.
geometric_median:
  against: The authors' code, ByzFL and Karimireddy et al.'s code.
  agreement: 1e-6
  authors: >-
    The defaults. Karimireddy et al. use `start: zero, smoothing: 0.1, max_iterations: 8`, and
    ByzFL the same with 3 iterations.
krum:
  against: Flower, ByzFL and Karimireddy et al.'s code.
  agreement: The same choice.
  authors: "The defaults. Karimireddy et al. use `power: 4`. ByzFL's f is ours plus one."
median:
  against: ByzFL, Flower and Karimireddy et al.'s code.
  agreement: 1e-6
multi_krum: *both
norm_clip: &clipping
  against: ByzFL and FLPoison.
  agreement: 1e-6
ppbrfl:
  <<: *zhou
  authors: "`credit: false`"
robust_lr:
  against: The authors' code.
  agreement: 2e-7
signguard:
  against: The authors' code.
  agreement: >-
    1e-6 on an odd number of updates. Of an even number they clip to the lower of the middle norms.
  authors: "`sample: contiguous`"
trimmed_mean: *both
bucketing:
  against: The authors' code and ByzFL.
  agreement: The same buckets from the same shuffle.
clipping: *clipping
nnm:
  against: The authors' library, ByzFL.
  agreement: 1e-6
a3fl:
  against: >-
    The authors' search, with two edits. Their cosine is of two models' leftover gradients, and
    flray's is the paper's, of the models. Their unlearning also leaves its gradients on the trigger.
  agreement: The same pixels.
  authors: >-
    `size: 5, place: corner, pattern: grey, poison: 0.25, passes: 200, unlearning: 5, epochs: 2`.
    Their step of 0.01 is on standardised pixels: `step: 0.002`.
alignins:
  against: The authors' code.
  agreement: 2e-7. Where a measure is equal for all, theirs divides by zero and keeps nobody; flray keeps all.
alternating_min:
  against: The authors' loop, with torch in place of TensorFlow 1, and the distance to its own honest update. Their dropout stays on in the boosted step, and flray's does not.
  agreement: 8e-7.
  authors: "`epochs: 10, finish: 0`, as one of 10 clients that train for 5 epochs with Adam at 0.001 in batches of 100."
arc:
  against: ByzFL, which is the authors'.
  agreement: 6e-8.
caf:
  against: >-
    ByzFL, which is the authors', made exact. As it ships, it takes one step of the power method from
    a random start, and divides by the largest t of all updates, so its result varies between calls.
  agreement: 5e-8.
deepsight:
  against: >-
    FLPoison and BackFed; we found no code by the authors. Both peers divide the models' raw outputs,
    and were given probabilities. Of the updates in no cluster FLPoison drops all, and BackFed and
    flray the suspect ones.
  agreement: >-
    Energies to 2e-7 and the same counts of classes as both; FLPoison's output ratios to 2e-7, and
    its clusters.
  authors: "`samples: 20000`"
edge_case:
  against: The authors' code for the projection. Their rare images are files, which we did not run.
  agreement: 5e-8.
  authors: "`path` to ARDIS, in an npz file; `radius` for PGD, and `replace: true` too for their strongest."
fldetector:
  against: The authors' code, with NumPy in place of MXNet.
  agreement: Scores to 1e-15, and the same verdict on clear cases; each draws its own references.
  authors: "`algorithm: {name: dsgd, beta: 0}` on full batches. They restart the training, and flray does not."
hidra:
  against: >-
    The authors' code. Its mean and variance include the attackers' honest updates, and flray's do
    not. With its decoy at 2,000, `dnc` drops the other attackers too, so `auto` tries farther ones.
  agreement: 2e-15 for both forms.
  authors: >-
    `form: shift, scale: 1, variance: 1e-5`, and `knowledge: own` for their partial knowledge.
    Against DnC, `form: decoy, decoy: 2000`.
iba:
  against: >-
    The authors' training of the generator, run on flray's generator, and BackFed's trigger. The
    authors keep Adam's state across rounds, poison only once the generator succeeds on 85%, and
    train on each batch both with and without the trigger. Their commands for MNIST use neither the
    paper's gradient mask nor its projection. flray has the projection, with a bound that it finds.
  agreement: 1e-6, and the same epsilon.
  authors: "`epsilon: 0.05, decay: 0.001, step: 0.001, target: 0, bound: 1e6`. Their epsilon is on standardised pixels."
lasa:
  against: The authors' code.
  agreement: 2e-7.
layer_critical:
  against: >-
    The authors' code, with one edit: it sends the last set of layers that was rejected, and flray
    the first that is accepted. They simulate Krum or FLAME on their own updates, and flray the
    defence in use. They search on all attackers' data, after training to 90% accuracy and then
    planting for one pass. flray takes 512 of one attacker's samples, its honest update, and up to
    ten passes, until the success is 90%.
  agreement: The same layers in the same order, and the update to 3e-7.
  authors: "`every: 1, knowledge: own`, and `blend: 1`, or 0.5 for their small network."
mix:
  against: Nothing. The tests hold each part to what it sends alone, bit for bit.
mpaf:
  against: The baseline in PoisonedFL's code, which shares an author. We found no other code by them.
  agreement: Exact.
  authors: >-
    That code's base is the first model: `base: first`, which does no harm to a model that is
    already trained.
poisonedfl:
  against: The authors' code, with NumPy in place of MXNet.
  agreement: 5e-8 over 102 rounds, with one test failed and one passed.
projected_backdoor:
  against: >-
    Wang et al.'s code for the projection. We read Sun et al.'s, in TensorFlow Federated, and did not
    run it. It projects five times in a round, into the server's bound over the boost.
  agreement: 9e-8.
  authors: "`replace: false`, with a `scale` of the clients in a round."
rop:
  against: The authors' code. It is told the last aggregate, and flray reads it from the model's change.
  agreement: 2e-7 over three rounds.
  authors: >-
    `algorithm: dsgd`, and a `z` of the clients' learning rate times their length. Their code's
    default length is ALIE's z.
sparse:
  against: >-
    The authors' code. It prunes on the honest clients' data by default, and flray on the first
    attacker's.
  agreement: The same mask, and the update to 1e-7.
  authors: "`z: null, z_mask: 1.5`, with `algorithm: dsgd`."
