"""Keeps compiled torch from turning eager, which it does after a few shapes with only a warning."""

from perfsuite.sdk import Tensors

_LIMITS = ("recompile_limit", "accumulated_recompile_limit")


class Recompiles:
    """Gives each shape of the inputs the compilations that torch would give the whole model."""

    def __init__(self) -> None:
        import torch._dynamo

        self._config = torch._dynamo.config
        self._for_one_shape = {name: getattr(self._config, name) for name in _LIMITS}
        self._shapes: set[object] = set()
        self._config.fail_on_recompile_limit_hit = True

    def allow_for(self, inputs: Tensors) -> None:
        shapes = tuple(each.shape for each in inputs.values())
        if shapes not in self._shapes:
            self._shapes.add(shapes)
            for name, limit in self._for_one_shape.items():
                setattr(self._config, name, limit * len(self._shapes))


def why_compiling_stopped(error: BaseException) -> str | None:
    if type(error).__name__ != "FailOnRecompileLimitHit":
        return None
    return (
        "torch has compiled one function so often for the same inputs that it would now run it "
        'eagerly. To see why, give the engine env.TORCH_LOGS = "recompiles". To compile on, raise '
        "torch._dynamo.config.recompile_limit in your factory."
    )
