"""From a config to its LightningModule and its list of stages."""

import inspect
from collections.abc import Callable
from functools import partial
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

from guidecap.config.declarations import import_named, keys_of, method_class
from guidecap.config.keys import build_section, flat_config
from guidecap.config.schema import REWARDS, Config, SelfCriticalConfig
from guidecap.errors import ExperimentError
from lightning_modules.arguments import as_type, parameters_of, sections_of
from lightning_modules.catalogue import END_TO_END, basis_of, captioning_stages, with_end_to_end
from lightning_modules.options import DataShape, Named, Optimisation, name_and_arguments

if TYPE_CHECKING:
    from lightning_modules.base import CaptioningModule


def stages_of(config: Config) -> list[str]:
    """The stages that are switched on, whatever `until` says."""
    return [stage for stage in _possible_stages(config) if config.epochs(stage)]


def declared_stages(config: Config) -> tuple[str, ...]:
    """The method's, with `end_to_end` if there is an encoder."""
    stages = method_class(config.method).stages
    return with_end_to_end(stages) if config.encoder else stages


def _possible_stages(config: Config) -> list[str]:
    replaced = config.hsg.replaced_stages if outside_teacher(config) else ()
    return [stage for stage in declared_stages(config) if stage not in replaced]


def outside_teacher(config: Config) -> str | None:
    """`hsg.teacher`, if the method reads it."""
    is_read = config.hsg.teacher and "hsg" in sections_of(method_class(config.method))
    return config.hsg.teacher if is_read else None


def matched_stages(config: Config) -> list[str]:
    """Those in which the student matches a teacher from outside."""
    hsg = config.hsg
    weights = {"cross_entropy": hsg.match_weight, "self_critical": hsg.self_critical_match_weight}
    stages = stages_of(config) if outside_teacher(config) else []
    return [stage for stage in stages if weights.get(basis_of(stage))]


def teacher_in_use(config: Config) -> str | None:
    """None too for the control, whose teacher is neither matched nor asked for captions."""
    return outside_teacher(config) if matched_stages(config) or config.hsg.labels else None


def build_module(config: Config, shape: DataShape) -> "CaptioningModule":
    import torch

    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(config.seed)
        module = method_class(config.method)(shape, **_arguments(config))
        try:
            module.add_guides(config.guides)
        except ValueError as error:
            raise ExperimentError(f"{error}.") from error
    module.search = config.search
    return module


def build_named(named: Named, key: str, base: type, **offered: Any) -> Any:
    """An instance of a user's class. It is given those `offered` arguments that it names."""
    name, arguments = name_and_arguments(named)
    kind = import_named(name, key)
    try:
        accepted = inspect.signature(kind).parameters
        built = kind(**{each: value for each, value in offered.items() if each in accepted} | arguments)
    except Exception as error:  # A stranger's constructor may refuse its arguments in any way.
        raise ExperimentError(f"{key}: {name} cannot be made: {error}") from error
    if not isinstance(built, base):
        raise ExperimentError(f"{key}: {name} is not a {base.__name__}.")
    return built


def build_reward(stage: SelfCriticalConfig) -> Callable[[Any], Any]:
    """What `SelfCriticalCider` takes: a function from the training references to the reward."""
    from callbacks.self_critical_cider import MixedReward

    def imported(name: str) -> Any:
        return resolve_name(REWARDS[name]) if name in REWARDS else import_named(name, "self_critical.reward")

    weights = {imported(name): weight for name, weight in stage.reward_weights.items()}
    return next(iter(weights)) if isinstance(stage.reward, str) else partial(MixedReward, weights)


def check_method(config: Config) -> None:
    """The checks that depend on which method it is."""
    kind, stages = method_class(config.method), stages_of(config)
    captioning = captioning_stages(declared_stages(config))
    # What `init` lets a run skip is checked once its weights have been read.
    for stage in _possible_stages(config) if not (config.init and set(captioning) & set(stages)) else ():
        if stage not in (*stages, *captioning[1:]):
            raise ExperimentError(f"{stage}.epochs must be at least 1: {config.method} needs that stage.")
    if config.until and config.until not in stages:
        raise ExperimentError(f"until must be one of {', '.join(stages)}, not {config.until!r}.")
    if "hsg" in sections_of(kind):
        _check_teacher(config)
    check_encoder_keys(config)
    if "self_critical" in stages:
        build_reward(config.self_critical)
    for stage in stages:
        if config.guides and stage in captioning and not config.stage(stage).restval:
            raise ExperimentError(
                f"{stage}.restval=false cannot be used with guides, which would still read the restval "
                "images. Prepare a dataset without those images."
            )
        if not (kind.declares(stage) or hasattr(kind, f"{basis_of(stage)}_terms")):
            raise ExperimentError(
                f"{config.method} names the stage {stage}, but has no {stage}_terms or {stage}_stage."
            )
        _check_optimiser(config.stage(stage), f"{stage}.optimiser")
    for callback in config.trainer.callbacks:
        import_named(name_and_arguments(callback)[0], "trainer.callbacks")
    arguments = _arguments(config)
    try:
        inspect.Signature(list(parameters_of(kind).values())).bind(None, **arguments)
    except TypeError as error:
        raise ExperimentError(
            f"The `options` do not match the constructor of {config.method}: {error}."
        ) from error
    try:
        kind.check_settings(flat_config(config))
    except ValueError as error:
        raise ExperimentError(f"{error}.") from error


def check_encoder_keys(config: Config) -> None:
    """They would otherwise be ignored, and the run would not be what was asked."""
    advice, stages = "needs an encoder. Give encoder=auto too", stages_of(config)
    if END_TO_END not in declared_stages(config):
        for name, usual in vars(type(config.end_to_end)()).items():
            if config.end_to_end.epochs and getattr(config.end_to_end, name) != usual:
                lacking = f"needs a cross_entropy stage, which {config.method} lacks"
                raise ExperimentError(f"{END_TO_END}.{name} {lacking if config.encoder else advice}.")
    if config.gradient_checkpointing and not config.encoder:
        raise ExperimentError(
            "gradient_checkpointing applies only to an encoder, and this run has none. Leave it out. To save "
            "memory, lower the batch_size and raise trainer.accumulate_grad_batches."
        )
    for stage in stages:
        options, blocks = config.stage(stage), f"{stage}.encoder_blocks"
        # A control may switch the blocks off and keep their rate.
        if options.encoder_learning_rate and not (options.encoder_blocks or blocks in config.given):
            raise ExperimentError(f"{stage}.encoder_learning_rate has nothing to train. Set {blocks} too.")
    for stage in (stage for stage in stages if config.stage(stage).reads_pixels):
        options = config.stage(stage)
        key = f"{stage}.{'encoder_blocks' if options.encoder_blocks else 'augment'}"
        if not config.encoder:
            raise ExperimentError(f"{key} {advice}.")
        if stage not in captioning_stages(declared_stages(config)):
            raise ExperimentError(f"{key}: only the stages from cross_entropy on read pixels. Leave it out.")
        if options.encoder_blocks and not options.learning_rate:
            raise ExperimentError(f"{key} needs {stage}.learning_rate to be above 0.")


def _check_teacher(config: Config) -> None:
    """A setting for the other kind of teacher would be ignored, and the run would not be what was asked."""
    hsg = config.hsg
    if not hsg.teacher:
        for name in hsg.outside_only:
            if getattr(hsg, name) != keys_of()[f"hsg.{name}"].default:
                raise ExperimentError(f"hsg.{name} needs a teacher from outside. Set hsg.teacher too.")
        return
    meant = {"cross_entropy_weight": "match_weight", "self_critical_weight": "self_critical_match_weight"}
    for papers, own in meant.items():
        if f"hsg.{papers}" in config.given and f"hsg.{own}" not in config.given:
            raise ExperimentError(
                f"hsg.{papers} applies only to the paper's teacher. With hsg.teacher, set hsg.{own} instead."
            )


def _check_optimiser(options: Optimisation, key: str) -> None:
    """Now, and not hours later when its stage begins."""
    import torch

    from lightning_modules.optimiser import build_optimiser

    name, arguments = name_and_arguments(options.optimiser)
    if ":" in name:
        import_named(name, key)
    if ":" in name or arguments:
        try:
            build_optimiser([torch.nn.Parameter(torch.zeros(2, 2))], options)
        except (TypeError, ValueError, RuntimeError) as error:
            raise ExperimentError(f"{key}: {name} cannot be made: {error}") from error


def _arguments(config: Config) -> dict[str, Any]:
    sections, keys = sections_of(method_class(config.method)), keys_of(config.method)
    arguments = {name: getattr(config, name) for name in sections}
    if "options" in sections:
        return arguments | {"options": build_section(sections["options"], config.options, "options.")}
    for name, value in config.options.items():
        if (key := keys.get(f"options.{name}")) is None:
            arguments[name] = value
        elif value != key.default:  # The recorded default is only the plain form of the real one.
            arguments[name] = as_type(key.kind, value)
    return arguments
