"""Run the transfer study's jobs and gather their results."""

from mootcourt.data.images import LabelledImages
from mootcourt.engine.estimate import announce
from mootcourt.engine.jobs import Runner
from mootcourt.studies import statistics
from mootcourt.studies.attack import Examples
from mootcourt.studies.records import Inputs, describe
from mootcourt.studies.transfer import analysis
from mootcourt.studies.transfer.lineup import Lineup
from mootcourt.studies.transfer.plan import Grid, Plan
from mootcourt.studies.transfer.result import AttackFigures, Matrix, ModelDetails, Settings, Sweep, TransferResult


def run(lineup: Lineup, test: LabelledImages, settings: Settings, inputs: Inputs, runner: Runner) -> TransferResult:
    engine = lineup.models[0].engine
    plan = Plan(lineup, test, settings, engine.device)
    announce(runner.take_on(plan.goals()), test, runner.side_by_side)
    runner.run()

    count = len(lineup.models)
    details = []
    for entrant in plan.targets:
        answers = runner.result(plan.answers[entrant])
        facts = {fact: getattr(entrant, fact) for fact in ("name", "family", "kind", "bits")}
        details.append(ModelDetails(**facts, clean_accuracy=answers.accuracy, beats_chance=bool(answers.usable.any())))

    def matrix(grid: Grid, columns: range = range(count)) -> Matrix:
        return analysis.matrix([[runner.result(job) for job in repeats] for repeats in grid], columns)

    attacks, exhibits = {}, {}
    for name, attack in plan.attacks.items():
        found, controls = matrix(attack.scores), matrix(attack.scores, range(count, len(details)))
        rows = found.adversarial_accuracy
        whole_rows = [row + rest for row, rest in zip(rows, controls.adversarial_accuracy, strict=True)]
        attempted, succeeded, distortion = zip(*map(runner.result, attack.summaries), strict=True)
        attacks[name] = AttackFigures(
            **vars(found),
            settings=settings.attacks[name],
            row_average=[statistics.mean(row) for row in rows],
            row_average_off_diagonal=[statistics.mean(row[:own] + row[own + 1 :]) for own, row in enumerate(rows)],
            attempted=list(attempted),
            succeeded=list(succeeded),
            distortion=list(distortion),
            controls=controls,
            noise=matrix(attack.noise),
            variants={label: matrix(grid) for label, grid in attack.variants.items()},
            attribution=analysis.attribution(whole_rows, details),
            prediction=analysis.prediction(whole_rows, details),
        )
        if crafted := runner.result(attack.crafted[0][0]):
            exhibits[name] = Examples(test[crafted.rows], crafted.adversarial, test.labels[crafted.rows])

    names = [entrant.name for entrant in lineup.models]
    return TransferResult(
        settings=settings,
        inputs=inputs,
        engine=describe(engine),
        models=names,
        clean_accuracy=[model.clean_accuracy for model in details[:count]],
        model_details=details[:count],
        controls=details[count:],
        attacks=attacks,
        worst=min(analysis.pairs(attacks, names), key=lambda pair: pair.adversarial_accuracy, default=None),
        sweeps={
            name: Sweep(**vars(matrix(sweep.scores)), setting=sweep.setting, values=sweep.values)
            for name, sweep in plan.sweeps.items()
        },
        gradient_cosine=runner.result(plan.cosines),
        quantization_shift={name: runner.result(job) for name, job in plan.shifts.items()},
        seconds=sum(runner.seconds_by_stage().values()),
        seconds_by_stage=runner.seconds_by_stage(),
        exhibits=exhibits,
    )
