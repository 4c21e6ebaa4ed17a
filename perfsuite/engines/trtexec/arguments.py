"""The user's own arguments: which would be ignored, and how the rest join ours."""

import re
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path

from perfsuite.errors import CaseError


def _flags(names: str) -> frozenset[str]:
    return frozenset(f"--{name}" for name in names.split())


_USE_INSTEAD = {
    flag: advice
    for names, advice in {
        "onnx loadEngine": "Set the workload's `path` instead.",
        "saveEngine": "Set `save_engine` instead.",
        "warmUp": "Set `warmup_time` instead.",
        "duration": "Set `duration` instead.",
        "batch maxBatch": "The batch is the inputs' first axis, or the workload's `items`.",
        "exportTimes": "Every query's times are in the results.",
        "help timeDeserialize getPlanVersionOnly": "With it, trtexec times no query.",
    }.items()
    for flag in _flags(names)
}
# trtexec takes any of its options in any run, and says nothing of those that do not apply.
_ONLY_FOR_A_BUILD = _flags("""
    fp16 bf16 int8 fp8 int4 best noTF32 stronglyTyped precisionConstraints layerPrecisions
    layerOutputTypes layerDeviceTypes inputIOFormats outputIOFormats directIO sparsity calib
    calibProfile minShapesCalib optShapesCalib maxShapesCalib profile minShapes optShapes maxShapes
    memPoolSize workspace avgTiming minTiming builderOptimizationLevel tilingOptimizationLevel
    l2LimitForTiling maxTactics maxAuxStreams tacticSources heuristic timingCacheFile noBuilderCache
    noCompilationCache errorOnTimingCacheMiss hardwareCompatibilityLevel runtimePlatform preview
    stripWeights stripAllWeights weightless excludeLeanRuntime allowGPUFallback buildDLAStandalone
    pi pluginInstanceNorm markDebug markUnfusedTensorsAsDebugTensors decomposableAttentions
    distributiveIndependence monitorMemory setBuildRoute skipInference buildOnly
""")
_ONLY_FOR_A_RUN = _flags("""
    shapes loadInputs iterations sleepTime idleTime infStreams streams threads exposeDMA
    useManagedMemory persistentCacheRatio useProfile allocationStrategy weightStreamingBudget
    avgRuns percentile dumpOutput exportOutput dumpRawBindingsToFile dumpProfile exportProfile
    separateProfileRun saveDebugTensors saveAllDebugTensors useCudaGraph noCudaGraph useSpinWait
    noSpinWait noDataTransfers includeDataTransfers
""")
# A strongly typed network takes its precisions from the model alone.
WEAKLY_TYPED = _flags(
    "fp16 bf16 int8 fp8 int4 best calib precisionConstraints layerPrecisions layerOutputTypes"
)
_REPEATABLE = _flags("plugins staticPlugins")
_NAME_FILES = _REPEATABLE | _flags("dynamicPlugins leanDLLPath refitFromOnnx tempdir")
# Lists of NAME:VALUE, which trtexec takes only once.
_LISTS = _flags("shapes minShapes optShapes maxShapes memPoolSize")
_KEY_BEHIND = {"--avgRuns": "`average_runs`"} | dict.fromkeys(
    ("--memPoolSize", "--workspace"), "`workspace`"
)


def check_arguments(for_build: list[str], for_run: list[str]) -> None:
    for key, arguments, misplaced, other_key in (
        ("build_arguments", for_build, _ONLY_FOR_A_RUN, "arguments"),
        ("arguments", for_run, _ONLY_FOR_A_BUILD, "build_arguments"),
    ):
        for flag in map(flag_of, arguments):
            if not re.fullmatch(r"--\w+", flag):
                raise CaseError(f'{key} holds {flag!r}. Write each like "--flag" or "--flag=1".')
            if flag in _USE_INSTEAD:
                raise CaseError(f"{key} may not hold {flag}. {_USE_INSTEAD[flag]}")
            if flag in misplaced:
                raise CaseError(f"{flag} has no effect in {key}. Move it to {other_key}.")


def joined(ours: list[str], theirs: list[str]) -> list[str]:
    """Join the lists so that no option repeats: trtexec would call one of the two unknown."""
    arguments = list(ours)
    places = {flag_of(each): index for index, each in enumerate(ours)}
    for argument in theirs:
        flag = flag_of(argument)
        if argument in ours:
            continue
        if flag not in places or flag in _REPEATABLE:
            arguments.append(argument)
        elif flag in _LISTS and entries(ours, flag).keys().isdisjoint(entries([argument], flag)):
            arguments[places[flag]] += f",{argument.partition('=')[2]}"
        else:
            key = _KEY_BEHIND.get(flag, "the workload's `inputs` or `params`, or `profile`")
            raise CaseError(f"{argument} contradicts {ours[places[flag]]}, which comes from {key}.")
    return arguments


def flag_of(argument: str) -> str:
    return argument.partition("=")[0]


def holds(arguments: Iterable[str], flags: Collection[str]) -> bool:
    return any(flag_of(each) in flags for each in arguments)


def without(arguments: Iterable[str], flags: Collection[str]) -> list[str]:
    return [each for each in arguments if flag_of(each) not in flags]


def anchored(arguments: Iterable[str], root: Path) -> list[str]:
    """For a run in another folder. A bare library name may be the system loader's to find."""
    return [
        f"{flag}={root / value}" if flag in _NAME_FILES and (root / value).exists() else each
        for each in arguments
        for flag, _, value in [each.partition("=")]
    ]


def entries(arguments: Iterable[str], flag: str) -> dict[str, str]:
    """The NAME:VALUE pairs that the arguments give to one flag."""
    lists = (each.partition("=")[2] for each in arguments if flag_of(each) == flag)
    pairs = (
        entry[1:].partition("':") if entry.startswith("'") else entry.rpartition(":")
        for listed in lists
        for entry in listed.split(",")
    )
    return {name: value for name, _, value in pairs}


def listing(flag: str, values: Mapping[str, object]) -> list[str]:
    """The argument that `entries` reads, or none if there are no values."""
    pairs = (
        f"'{name}':{value}" if ":" in f"{name}{value}" else f"{name}:{value}"
        for name, value in values.items()
    )
    return [f"{flag}={','.join(pairs)}"] if values else []
