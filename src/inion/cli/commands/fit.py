"""`inion fit`: calibrate or refresh a decoder."""

from pathlib import Path
from typing import Annotated

import typer

from inion.cli.messages import print_message
from inion.cli.options import decoder_options
from inion.cli.options.data_options import DataArgument, add_data_options
from inion.core.errors import ParameterError


@add_data_options
def run_command(
    data: DataArgument,
    output: Annotated[Path, typer.Option("--output", "-o", help="The model file to write.")],
    paradigm: Annotated[str | None, typer.Option(help=decoder_options.PARADIGM_HELP)] = None,
    method: Annotated[str, typer.Option(help="auto, or a method such as etrca or aetf.")] = "auto",
    tmin: decoder_options.Tmin = None,
    window: Annotated[float | None, typer.Option(help="Length of the window, in seconds.")] = None,
    stimuli: decoder_options.Stimuli = None,
    pretrained: decoder_options.Pretrained = None,
    dynamic: decoder_options.Dynamic = False,
    accuracy: decoder_options.Accuracy = None,
    idle: decoder_options.Idle = None,
    adapt: decoder_options.Adapt = None,
    refresh: Annotated[
        Path | None,
        typer.Option(metavar="MODEL", help="Refresh this model with DATA, in place of a new fit."),
    ] = None,
    target: decoder_options.Target = None,
    delay: decoder_options.Delay = None,
    seed: decoder_options.Seed = 0,
    settings: decoder_options.Settings = None,
) -> None:
    """Calibrate a decoder on labelled recordings."""
    from inion.estimators.decoder import Decoder, load
    from inion.io.files.atomic import check_writable

    check_writable(output, "decoder", [*data.inputs, stimuli, pretrained, refresh])
    if refresh:
        options = tmin, window, stimuli, pretrained, accuracy, idle, settings, target
        if any(option is not None for option in options) or dynamic or seed or method != "auto":
            raise ParameterError("--refresh keeps the model's own options. Leave the others out.")
        decoder = load(refresh)
        if paradigm and paradigm.lower() != (stored := decoder.model_.task.paradigm.name):
            raise ParameterError(f"--paradigm is {paradigm}, but the model is for {stored}.")
        decoder.partial_fit(data.paths, delay=delay, **data.options)
        decoder.set_params(adapt=decoder.adapt if adapt is None else adapt).save(output)
        print_message(f"{decoder.summary()}\nSaved {output}.")
        return
    if paradigm is None:
        raise ParameterError(f"Give --paradigm: {decoder_options.PARADIGM_HELP}")
    decoder = Decoder(
        paradigm=paradigm.lower(),
        method=method.lower(),
        tmin=tmin,
        window=window,
        stimuli=stimuli,
        pretrained=pretrained,
        dynamic=dynamic,
        idle=idle,
        target=target,
        random_state=seed,
        accuracy=accuracy,
        adapt=adapt,
        settings=decoder_options.parse_settings(settings),
    )
    decoder.fit(data.paths, delay=delay, **data.options).save(output)
    print_message(f"{decoder.summary()}\nSaved {output}.")
