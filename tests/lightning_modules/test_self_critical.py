import itertools
from collections import defaultdict
from dataclasses import replace

import pytest
import torch
from torch.testing import assert_close

from callbacks.self_critical_cider import cider_reward
from datamodules.vocabulary import END, UNKNOWN, Vocabulary
from lightning_modules.options import DataShape, HsgOptions
from lightning_modules.self_critical import SelfCritical
from tests.lightning_modules import equations
from tests.lightning_modules.generated import (
    CAPTIONS,
    Replayed,
    as_lists,
    batch_of,
    build,
    gradients,
    padded,
    reward_for,
    start,
)

TINY = DataShape(vocabulary_size=3, region_width=7, pooled_width=9, max_length=3)
HUMAN = [[[2, 1, END], [2, END]]]
EVERY_CAPTION = equations.every_caption(TINY.vocabulary_size, TINY.max_length)
REWARDS = {tuple(caption): (place * 7 % 11) / 4 for place, caption in enumerate(EVERY_CAPTION)}


def looked_up(tokens, lengths, positions):
    pairs = zip(tokens[0].tolist(), lengths[0].tolist(), strict=True)
    return torch.tensor([[REWARDS[tuple(caption[:length])] for caption, length in pairs]])


def flat(by_name):
    return torch.cat([gradient.flatten() for gradient in by_name.values()])


@pytest.fixture(scope="module", params=[("updown-hsg", "greedy"), ("fc-hsg", "mean")], ids="-".join)
def enumerated(request):
    """The gradient of the exact objective, and each term's expected gradient over every pair of samples."""
    method, baseline = request.param
    module, batch = build(method, TINY).double(), batch_of(HUMAN, TINY)
    module.start_stage("self_critical")
    [image] = equations.each_image(batch.images)
    student = equations.decoder(method, module, image)
    teacher = equations.teacher(method, module, image, HUMAN[0])
    chances = [student.read(caption)[0].exp() for caption in EVERY_CAPTION]
    assert sum(chances).item() == pytest.approx(1)
    weight = module.hsg.self_critical_weight
    objective = sum(
        chance * (weight * sum(equations.state_losses(student, teacher, caption)) - REWARDS[tuple(caption)])
        for chance, caption in zip(chances, EVERY_CAPTION, strict=True)
    )
    expected, seen = defaultdict(float), batch._replace(images=module.preprocess(batch.images))
    greedy = [[2, END]] if baseline == "greedy" else []  # Any caption that does not depend on the samples.
    for a, b in itertools.combinations_with_replacement(range(len(EVERY_CAPTION)), 2):
        module.self_critical = Replayed(
            looked_up, 2, baseline, [[EVERY_CAPTION[a], EVERY_CAPTION[b], *greedy]]
        )
        chance = (chances[a] * chances[b]).item() * (1 if a == b else 2)
        for name, term in module.self_critical_terms(seen).items():
            if term.weight is not None:
                expected[name] += chance * term.weight * term.value
    terms = {name: flat(gradients(value, module)) for name, value in expected.items()}
    return flat(gradients(objective, module)), terms


def test_the_expected_policy_gradient_is_the_gradient_of_the_exact_objective(enumerated):
    exact, terms = enumerated
    assert_close(sum(terms.values()), exact, rtol=1e-8, atol=1e-11)


@pytest.mark.parametrize("dropped", ["policy", "state_policy", "states"])
def test_no_term_can_be_dropped(enumerated, dropped):
    exact, terms = enumerated
    rest = sum(gradient for name, gradient in terms.items() if name != dropped)
    assert (rest - exact).norm() > 0.01 * exact.norm()


SAMPLES = [
    [[2, 5, END], [3, 9, END], [END], [2, 5, 2, END]],
    [[4, 1, 7, 11, 6, 3], [7, 11, END], [6, 3, 3, 3, END], [4, END]],
    [[10, END], [6, 2, END], [7, 3, 5, 5, 5, 5], [8, 4, END]],
]


@pytest.mark.parametrize("baseline", ["greedy", "mean"])
@pytest.mark.parametrize("method", ["updown", "fc-hsg", "updown-hsg"])
def test_without_guidance_it_is_plain_self_critical_training(method, baseline):
    module = build(method, hsg=HsgOptions(embedding=10, self_critical_weight=0)).double()
    module.start_stage("self_critical")
    batch, count = batch_of(), 3 if baseline == "greedy" else 4
    module.self_critical = Replayed(reward_for(), count, baseline, SAMPLES)
    rewards = reward_for()(*padded(SAMPLES), batch.positions).tolist()
    plain = 0
    for image, captions, r in zip(equations.each_image(batch.images), SAMPLES, rewards, strict=True):
        decoder = equations.decoder(method, module, image)
        for k in range(count):
            b = r[-1] if baseline == "greedy" else (sum(r) - r[k]) / (count - 1)
            plain -= (r[k] - b) * decoder.read(captions[k])[0] / (count * len(SAMPLES))
    losses = module.losses(batch)
    assert_close(gradients(losses["loss"], module), gradients(plain, module), rtol=1e-5, atol=1e-6)
    assert losses["sample_reward"].item() == pytest.approx(torch.tensor(rewards)[:, :count].mean().item())
    assert_close(losses["advantage"], losses["sample_reward"] - losses["baseline_reward"])


def test_the_word_level_reward_is_centred():
    module = start(build("fc-hsg"), "self_critical")
    module.self_critical = Replayed(reward_for(), 2, "mean", [[own[0]] * 2 for own in SAMPLES])
    losses = module.losses(batch_of())
    assert losses["states"] > 1
    assert losses["state_policy"].item() == pytest.approx(0, abs=1e-3)


def plain_kl(target, policy, caption):
    total = 0
    for states in zip(target.read(caption)[1][1:], policy.read(caption)[1][1:], strict=True):
        p, q = (
            each.w.affine("to_words", h).softmax(0) for each, h in zip((target, policy), states, strict=True)
        )
        total += (p.detach() * (p.detach() / q).log()).sum()
    return total


def test_the_divergence_is_summed_over_the_words_of_the_samples():
    module, earlier, batch = build("fc").double(), build("fc", seed=1).double(), batch_of()
    module.start_stage("self_critical")
    module.self_critical = Replayed(reward_for(), 4, "mean", SAMPLES)
    without = module.losses(batch)["loss"]
    module.self_critical = replace(module.self_critical, reference_model=earlier.captioner, kl=0.2)
    plain = 0
    for image, samples in zip(equations.each_image(batch.images), SAMPLES, strict=True):
        policy, reference_model = (equations.decoder("fc", each, image) for each in (module, earlier))
        plain += sum(plain_kl(reference_model, policy, caption) for caption in samples) / 12
    losses = module.losses(batch)
    assert_close(losses["kl"], plain)
    assert_close(losses["loss"], losses["policy"] + 0.2 * plain)
    assert_close(gradients(losses["loss"] - without, module), gradients(0.2 * plain, module))


def test_samples_come_from_the_distribution_that_gets_the_gradient():
    torch.manual_seed(0)
    module, batch = start(build("updown", dropout=0.5), "self_critical"), batch_of()
    reading = module(batch.images)
    sampled = module.self_critical.sample(reading, module.shape.max_length)
    rollout = module.self_critical.roll_out(reading, sampled, batch.positions)
    assert_close(-rollout.nll.sum(dim=2), sampled.log_probabilities[:, :3])
    greedy = SelfCritical(reward_for(), 1).sample(reading, module.shape.max_length)
    assert [own[-1] for own in as_lists(sampled)] == [own[-1] for own in as_lists(greedy)]


def test_the_discriminative_loss_stays_on():
    module, batch = build("ltg-review-net"), batch_of()
    before, after = (start(module, stage).losses(batch) for stage in ("cross_entropy", "self_critical"))
    both = before["discriminative"] + before["review_discriminative"]
    assert_close(after["loss"], after["policy"] + module.ltg.weight * both)


def test_guidance_refuses_a_single_sample():
    module = start(build("fc-hsg"), "self_critical")
    module.self_critical = SelfCritical(reward_for(CAPTIONS), samples=1)
    with pytest.raises(ValueError, match="two samples"):
        module.losses(batch_of())


def test_the_mean_baseline_refuses_a_single_sample():
    with pytest.raises(ValueError, match="at least two"):
        SelfCritical(reward_for(), samples=1, baseline="mean")


def rewards_of(*candidates):
    corpus = [
        ["a man riding a horse", "a jockey riding a horse", "a man on a horse"],
        ["a dog on a beach", "a dog sitting on a bench"],
        ["a cat on a bed", "a man with a cat"],
    ]
    vocabulary = Vocabulary.from_captions([caption for own in corpus for caption in own], min_count=2)
    ids = {word: vocabulary.encode([[word]]).words[0] for word in vocabulary.words}
    ids |= {"<end>": END, "<unk>": UNKNOWN}
    tokens = [[ids[word] for word in candidate.split()] for candidate in candidates]
    return cider_reward(vocabulary.encode(corpus))(*padded([tokens]), torch.tensor([0]))[0].tolist()


def test_the_reward_prefers_a_caption_that_ends_where_the_references_do():
    whole, dangling, cut_off = rewards_of(
        "a man riding a horse <end>", "a man riding a horse on a <end>", "a man riding a horse"
    )
    assert whole > dangling
    assert whole > cut_off


def test_the_unknown_word_earns_nothing_where_a_reference_has_a_rare_word():
    known, unknown = rewards_of("riding", "<unk>")
    assert known > 0
    assert unknown == 0
