"""Time, success and distortion of each attack beside ART, Foolbox, torchattacks and adv-lib, in one process.

Every entrant gets the same images, which the model classifies correctly, and the same goal. Its time includes rounding
its output to 8 bits and asking the model again. Peers that are far too slow to be the fastest get fewer images.
"""

import argparse
import copy
import logging
import time
import warnings
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from common import CIFAR, SHARED, allow_peers, published_resnet20, seconds

from mootcourt.api.given import crafting_engine
from mootcourt.attacks.catalogue import method
from mootcourt.attacks.run import distortion, run_attack
from mootcourt.attacks.victim import Goal, Victim
from mootcourt.data.dataset import open_dataset
from mootcourt.data.images import to_floats, to_pixels
from mootcourt.data.splits import training_and_test
from mootcourt.engine.executors import Local
from mootcourt.engine.jobs import Job, Runner
from mootcourt.engine.recipes import recipe_for
from mootcourt.engine.settings import Engine
from mootcourt.engine.training import train_new
from mootcourt.store.cache import Cache

MNIST = SHARED / "data/mnist"
# "c" and "rate" start the peers' C&W near its answer; their own defaults take thousands of steps.
COLOUR = {"eps": 8 / 255, "theta": 0.3, "gamma": 0.05, "uap": 25 / 255, "inner": 0.01, "c": 0.01, "rate": 0.01}
GREY = {"eps": 63 / 255, "theta": 1.0, "gamma": 0.1, "uap": 0.6, "inner": 0.1, "c": 0.1, "rate": 0.2}
IMAGES = {"fgsm": 1024, "pgd": 256, "jsma": 64, "uap": 512, "cw": 64, "boundary": 64}
NORM = {"jsma": "l0", "cw": "l2", "boundary": "l2"}


def trained(architecture, folder):
    """Through the cache, which keeps it for the next run."""
    data = training_and_test(open_dataset(folder), 0)[0]
    recipe = replace(recipe_for(architecture, data.shape, len(data)), epochs=3)
    return Runner(Cache.default(), Local(1)).result(Job("training", train_new, architecture, data, recipe, Engine(), 0))


MODELS = {
    "resnet20": (published_resnet20, CIFAR, COLOUR),
    "mnist-a": (partial(trained, "mnist-a", MNIST), MNIST, GREY),
    "squeezenet-small": (partial(trained, "squeezenet-small", CIFAR), CIFAR, COLOUR),
}


def our_settings(scale):
    return {
        "fgsm": {"eps": scale["eps"]},
        "pgd": {"eps": scale["eps"]},
        "jsma": {"theta": scale["theta"], "gamma": scale["gamma"]},
        "uap": {"eps": scale["uap"], "inner_eps": scale["inner"]},
        "cw": {"confidence": 5},
        "boundary": {},
    }


def peers(model, shape, scale):
    """By attack: for each peer, a function of images and labels, and the most images to give it."""
    allow_peers()
    import foolbox
    import torchattacks
    from adv_lib import attacks as adv_lib
    from art.attacks import evasion
    from art.estimators.classification import PyTorchClassifier

    eps, theta, gamma = scale["eps"], scale["theta"], scale["gamma"]
    estimator = PyTorchClassifier(copy.deepcopy(model), torch.nn.CrossEntropyLoss(), shape, 10, clip_values=(0, 1))
    # Under NumPy 2, its Boundary attack passes doubles.
    estimator.model[0].register_forward_pre_hook(lambda layer, given: given[0].float())
    boxed = foolbox.PyTorchModel(copy.deepcopy(model), bounds=(0, 1))
    model = copy.deepcopy(model)

    def art(kind, **settings):
        attack = kind(estimator, batch_size=128, **settings)
        return lambda images, labels: torch.tensor(attack.generate(images.numpy(), np.eye(10)[labels.numpy()])).float()

    def fool(attack, budget=None):
        return lambda images, labels: attack.run(
            boxed, images, labels, **({} if budget is None else {"epsilon": budget})
        )

    def fool_boundary(images, labels):
        # It raises if noise gives any one image no start, so those start from an image of another class.
        start = foolbox.attacks.LinearSearchBlendedUniformNoiseAttack(directions=10, steps=50).run(
            boxed, images, labels
        )
        stuck = model(start).argmax(1) == labels
        for row in stuck.nonzero()[:, 0]:
            start[row] = images[labels != labels[row]][0]
        return foolbox.attacks.BoundaryAttack(steps=1000).run(boxed, images, labels, starting_points=start)

    def torchattacks_jsma(images, targets):
        attack = torchattacks.JSMA(model, theta, gamma)
        attack.set_mode_targeted_by_label(quiet=True)
        return attack(images, targets)

    quiet = {"verbose": False}
    inner = {"attacker": "fgsm", "attacker_params": {"eps": scale["inner"]}}
    return {
        "fgsm": {
            "ART": (art(evasion.FastGradientMethod, eps=eps), None),
            "Foolbox": (fool(foolbox.attacks.FGSM(), eps), None),
            "torchattacks": (torchattacks.FGSM(model, eps), None),
        },
        "pgd": {
            "ART": (
                art(
                    evasion.ProjectedGradientDescent, eps=eps, eps_step=eps / 4, max_iter=20, num_random_init=1, **quiet
                ),
                128,
            ),
            "Foolbox": (fool(foolbox.attacks.LinfPGD(rel_stepsize=0.25, steps=20), eps), 128),
            "torchattacks": (torchattacks.PGD(model, eps, eps / 4, 20), None),
            "adv-lib": (partial(adv_lib.pgd_linf, model, ε=eps, steps=20, relative_step_size=0.25), None),
        },
        "jsma": {
            "ART": (art(evasion.SaliencyMapMethod, theta=theta, gamma=gamma, **quiet), None),
            "torchattacks": (torchattacks_jsma, 2),
        },
        "uap": {
            "ART": (
                art(evasion.UniversalPerturbation, eps=scale["uap"], delta=0.2, max_iter=30, **inner, **quiet),
                None,
            )
        },
        "cw": {
            "ART": (art(evasion.CarliniL2Method, confidence=5, max_iter=25, binary_search_steps=20, **quiet), 1),
            "Foolbox": (
                fool(
                    foolbox.attacks.L2CarliniWagnerAttack(
                        5, 50, confidence=5, initial_const=scale["c"], stepsize=scale["rate"]
                    )
                ),
                None,
            ),
            "torchattacks": (torchattacks.CW(model, c=100 * scale["c"], kappa=5, steps=100, lr=scale["rate"]), None),
            "adv-lib": (
                partial(
                    adv_lib.carlini_wagner_l2,
                    model,
                    confidence=5,
                    learning_rate=scale["rate"],
                    initial_const=scale["c"],
                    binary_search_steps=5,
                    max_iterations=50,
                ),
                None,
            ),
        },
        "boundary": {
            "ART": (art(evasion.BoundaryAttack, targeted=False, max_iter=25, **quiet), 8),
            "Foolbox": (fool_boundary, None),
        },
    }


def run_peer(work, size, model, images, goal):
    batches = zip(to_floats(images).split(size), goal.labels.split(size), strict=True)
    crafted = torch.cat([to_pixels(work(batch.clone(), labels).detach()) for batch, labels in batches])
    with torch.no_grad():
        return crafted, goal.reached(torch.cat([model(batch) for batch in to_floats(crafted).split(64)]))


def run_ours(chosen, engine, model, images, goal):
    found = run_attack(chosen, Victim(model, images, engine), images, goal, 0)
    return found.images, found.success


def measure(name, attack, run, images, goal):
    times = []
    while len(times) < 3 and sum(times) < 3:
        started = time.perf_counter()
        crafted, success = run(images, goal)
        times.append(time.perf_counter() - started)
    norm = NORM.get(attack, "linf")
    size = (distortion(crafted, images, success) or {norm: float("nan")})[norm]
    each = 1000 * min(times) / len(images)
    print(
        f"  {name:13}{each:9.3f} ms  success {int(success.sum()):4}/{len(images):<5} median {norm} {size:.3f}",
        flush=True,
    )
    return each


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", action="append", choices=MODELS)
    parser.add_argument("--attack", action="append", choices=IMAGES)
    parser.add_argument("--peer", action="append")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    for name in options.model or MODELS:
        make, folder, scale = MODELS[name]
        model, dataset = make(), open_dataset(folder)
        data = dataset.data[dataset.is_test].sample(2048, torch.Generator().manual_seed(0))
        with torch.no_grad():
            data = data[
                torch.cat([model(batch) for batch in to_floats(data.images).split(64)]).argmax(1) == data.labels
            ]
        engine = crafting_engine(model, False, data.images, "cpu", "auto", Cache.default())
        rivals = peers(model, data.shape, scale)
        fgsm = partial(run_peer, rivals["fgsm"]["torchattacks"][0])
        size = min(
            (32, 64, 128, 256), key=lambda size: seconds(partial(fgsm, size, model, data.images, Goal(data.labels)))
        )
        print(f"{name}: ours in {engine.precision}; peers in batches of {size}")

        for attack in options.attack or IMAGES:
            print(attack)
            part = data[: IMAGES[attack]]
            goal = (
                Goal(part.wrong_labels(torch.Generator().manual_seed(1)), True)
                if attack == "jsma"
                else Goal(part.labels)
            )
            batch = len(part) if attack == "uap" else size
            times = [
                measure(peer, attack, partial(run_peer, work, batch, model), part.images[:most], goal[:most])
                for peer, (work, most) in rivals[attack].items()
                if peer in (options.peer or [peer])
            ]
            chosen = method(attack, **our_settings(scale)[attack])
            ours = measure("mootcourt", attack, partial(run_ours, chosen, engine, model), part.images, goal)
            print(f"  {min(times) / ours:.1f}x the fastest peer")


if __name__ == "__main__":
    main()
