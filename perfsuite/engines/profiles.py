"""The range of shapes for which TensorRT builds, by its API, trtexec or onnxruntime's provider."""

from collections.abc import Mapping

from perfsuite.sdk import Context, Tensors, TensorType

Shape = tuple[int, ...]
Profile = Mapping[str, tuple[Shape, Shape, Shape]]  # the smallest, the timed and the largest


def shape_profile(
    declared: Mapping[str, TensorType], inputs: Tensors, max_batch: int | None, context: Context
) -> Profile:
    """Bound the inputs that have dynamic axes. With `max_batch`, the first may be 1 to that."""
    profile = {}
    for name, tensor in declared.items():
        if not all(isinstance(axis, int) for axis in tensor.shape):
            timed = smallest = largest = tuple(inputs[name].shape) or (1,)
            if max_batch and not isinstance(tensor.shape[0], int):
                smallest = (1, *timed[1:])
                largest = (max(max_batch, timed[0]), *timed[1:])
            profile[name] = smallest, timed, largest
    if max_batch and all(low == high for low, _, high in profile.values()):
        context.emit("note", "a model has no dynamic batch axis, so its profile is static")
    return profile
