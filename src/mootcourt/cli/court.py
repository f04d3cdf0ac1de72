"""The commands of the court. Each hands its options to the function of the same name."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

import mootcourt
from mootcourt.cli.common import DATA_FORMS, Device, Jobs, Precision, show, working
from mootcourt.cli.model_options import FORMS, Described, with_model_options

OwnData = Annotated[Path, Option(help=DATA_FORMS)]
SecretSeed = Annotated[int | None, Option(help="Default: from the operating system.")]
Base = Annotated[str | None, Option(help="A public model that both sides may have been fine-tuned from.")]
TsaRoot = Annotated[Path | None, Option(help="A PEM file of the timestamp authorities that you trust.")]
RegistryKey = Annotated[Path | None, Option(help="registry.pub of a registry that you trust.")]


def keygen(out: Annotated[Path, Option(help="A new file, which only you can read.")]) -> None:
    """Make the key that signs your claims."""
    print(f"Public key: {mootcourt.keygen(out)}\nKeep {out} secret. {out}.pub is its public half.")


@with_model_options
def claim(
    described: Described,
    model: Annotated[str, Argument(help="An .onnx or .tflite file, hf:OWNER/NAME, or py:MODULE:FUNCTION[:WEIGHTS].")],
    data: OwnData,
    key: Annotated[Path, Option(help="From `keygen`.")],
    out: Annotated[Path, Option(help="A new folder for the secret.")],
    deploy: Annotated[Path | None, Option(help="A new .onnx file: the marked model, to ship.")] = None,
    scheme: Annotated[
        str, Option(help="tilt, triggers, both, or none. sealed is both, or the tilt for large images.")
    ] = "sealed",
    name: Annotated[str, Option(help="Yours, for the verdict page.")] = "",
    cost: Annotated[float, Option(help="The accuracy that the tilt is expected to lose.")] = 0.01,
    epochs: Annotated[int, Option(help="Of teaching the mark.")] = 2,
    tsa: Annotated[str | None, Option(help="The address of an RFC 3161 timestamp authority.")] = None,
    registry: Annotated[str | None, Option(help="The address of a `serve`.")] = None,
    seed: Annotated[int | None, Option(help="Fixes the order of training, and never the mark.")] = None,
    jobs: Jobs = None,
    device: Device = "auto",
    precision: Precision = "auto",
) -> None:
    """Mark your model with a seal that no false claim can imitate."""
    from mootcourt.report.terminal import claim_summary

    with working() as progress:
        result = mootcourt.claim(
            described(model),
            data,
            key,
            out=out,
            deploy=deploy,
            scheme=scheme,
            name=name,
            cost=cost,
            epochs=epochs,
            tsa=tsa,
            registry=registry,
            seed=seed,
            device=device,
            precision=precision,
            jobs=jobs,
            progress=progress,
        )
    show(claim_summary(result), None)
    print(
        f"\nKeep {out} secret, and keep a copy." + (f" Ship {deploy}, and never the original." if result.tests else "")
    )


def disclose(
    private: Annotated[Path, Argument(help="The folder that `claim` wrote.")],
    out: Annotated[Path, Option(help="A new folder.")],
    number: Annotated[int, Option("--set", help="Which set of triggers to reveal, if the claim has any.")] = 1,
) -> None:
    """Write the evidence for one dispute."""
    mootcourt.disclose(private, out=out, set=number)
    print(f"Give {out} to the judge alone: it holds your unmarked model and your mark.")


@with_model_options
def judge(
    described: Described,
    evidence: Annotated[Path, Argument(help="The accuser's folder, from `disclose`.")],
    suspect: Annotated[str, Argument(help=FORMS)],
    data: OwnData,
    out: Annotated[Path, Option(help="A new folder for result.json, report.html and the private record.")],
    panel: Annotated[Path | None, Option(help="From `panel`, to try a fingerprint too.")] = None,
    base: Base = None,
    suspect_claim: Annotated[Path | None, Option(help="The suspect's own evidence.")] = None,
    suspect_since: Annotated[
        str | None, Option(help="A date by which the suspect existed, such as 2026-03-31.")
    ] = None,
    tsa_root: TsaRoot = None,
    registry_key: RegistryKey = None,
    store: Annotated[Path | None, Option(help="A folder in which to count each accuser's disputes.")] = None,
    max_disputes: Annotated[int, Option(help="For one accuser, in that store.")] = 20,
    queries: Annotated[int, Option(help="The most to ask of the suspect.")] = 10_000,
    seed: SecretSeed = None,
    jobs: Jobs = None,
    device: Device = "auto",
    precision: Precision = "auto",
) -> None:
    """Rule whether a suspect is derived from a claimed model. Exits with 1 for invalid, and 3 for inconclusive."""
    from mootcourt.report.terminal import verdict_summary

    with working() as progress:
        verdict = mootcourt.judge(
            evidence,
            described(suspect),
            data,
            out=out,
            panel=panel,
            base=base,
            suspect_claim=suspect_claim,
            suspect_since=suspect_since,
            tsa_root=tsa_root,
            registry_key=registry_key,
            store=store,
            max_disputes=max_disputes,
            queries=queries,
            seed=seed,
            device=device,
            precision=precision,
            jobs=jobs,
            progress=progress,
        )
    show(verdict_summary(verdict), out)
    raise Exit({"invalid": 1, "inconclusive": 3}.get(verdict.outcome, 0))


def verify(
    folder: Annotated[Path, Argument(help="That `judge` wrote.")],
    tsa_root: TsaRoot = None,
    registry_key: RegistryKey = None,
) -> None:
    """Replay a verdict offline. Exits with 1 if anything was altered."""
    from mootcourt.report.terminal import verification_summary

    found = mootcourt.verify(folder, tsa_root=tsa_root, registry_key=registry_key)
    show(verification_summary(found), None)
    raise Exit(1 if found.problems else 0)


def panel(
    out: Annotated[Path, Option(help="A new folder.")],
    models: Annotated[list[str] | None, Argument(help="Independent models that you have already.")] = None,
    data: Annotated[Path | None, Option(help=f"{DATA_FORMS} Default: the bundled sample.")] = None,
    size: Annotated[int | None, Option(help="Train more, up to this many. Default: 12, or those given.")] = None,
    flip: Annotated[bool | None, Option(help="Mirror half of the images. Default: for colour.")] = None,
    seed: SecretSeed = None,
    jobs: Jobs = None,
    device: Device = "auto",
    precision: Precision = "auto",
) -> None:
    """Gather the judge's independent models."""
    from mootcourt.report.terminal import panel_summary

    with working() as progress:
        result = mootcourt.panel(
            models or (),
            data,
            out=out,
            size=size,
            flip=flip,
            seed=seed,
            device=device,
            precision=precision,
            jobs=jobs,
            progress=progress,
        )
    show(panel_summary(result), None)


def compare(
    source: Annotated[str, Argument(help="The unmarked model.")],
    suspects: Annotated[list[str], Argument(help=FORMS)],
    panel: Annotated[Path, Option(help="From `panel`.")],
    data: OwnData,
    out: Annotated[Path, Option(help="A new folder for result.json and report.html.")],
    base: Base = None,
    seed: SecretSeed = None,
    jobs: Jobs = None,
    device: Device = "auto",
    precision: Precision = "auto",
) -> None:
    """Find the suspects that are related to an unmarked model. Exits with 3 if any is inconclusive."""
    from mootcourt.report.terminal import compare_summary

    with working() as progress:
        result = mootcourt.compare(
            source,
            suspects,
            panel=panel,
            data=data,
            base=base,
            out=out,
            seed=seed,
            device=device,
            precision=precision,
            jobs=jobs,
            progress=progress,
        )
    show(compare_summary(result), out)
    raise Exit(3 if any(each.outcome == "inconclusive" for each in result.suspects) else 0)


def serve(
    store: Annotated[Path, Option(help="A folder for its key and its log.")],
    host: Annotated[str, Option(help="Put a TLS proxy in front of any other.")] = "127.0.0.1",
    port: int = 8750,
    rate: Annotated[int, Option(help="The most requests in a second from one address.")] = 100,
) -> None:
    """Run the registry, a public log of commitments."""
    mootcourt.serve(store, host=host, port=port, rate=rate)
