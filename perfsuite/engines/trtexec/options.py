"""The keys of a trtexec engine."""

import re
from dataclasses import dataclass, field, replace
from typing import Annotated, ClassVar, NamedTuple

from perfsuite.engines.tensorrt.build_source import BuildOptions
from perfsuite.sdk import JOB, UNDER_TEST, Count, Doc, Duration, Names, PathText, Traits
from perfsuite.sdk.options import SettingText


class Modes(NamedTuple):
    cuda_graph: bool
    spin_wait: bool
    data_transfers: bool


@dataclass(frozen=True, kw_only=True)
class TrtexecOptions(BuildOptions):
    NOT_IN_FINGERPRINT: ClassVar[frozenset[str]] = BuildOptions.NOT_IN_FINGERPRINT | {
        "log_folder",
        "program",
        "save_engine",
        "show_log",
        "verbose",
        "version",
    }

    program: Annotated[
        PathText | None, UNDER_TEST, Doc("The default is looked for in the usual places.")
    ] = None
    version: Annotated[
        SettingText | None, UNDER_TEST, Doc('As in "10.8". The default is asked of it.')
    ] = None
    # The next three have other defaults on 11 than on 10, so they are always spelled out.
    cuda_graph: Annotated[bool, UNDER_TEST] = False
    spin_wait: Annotated[bool, UNDER_TEST] = False
    data_transfers: Annotated[bool, UNDER_TEST] = True
    warmup_time: Annotated[Duration, JOB] = 0.2
    duration: Annotated[Duration, JOB] = 3.0
    average_runs: Annotated[
        Count | None, UNDER_TEST, Doc("Shows the mean times of each group of so many queries.")
    ] = None
    verbose: Annotated[bool, UNDER_TEST, Doc("Makes its logs verbose, and shows them.")] = False
    show_log: Annotated[bool, UNDER_TEST, Doc("Shows its logs as it writes them.")] = False
    log_folder: Annotated[PathText | None, UNDER_TEST, Doc("Keeps each of its logs here.")] = None
    save_engine: Annotated[
        PathText | None, UNDER_TEST, Doc("A file, or a folder ending in /, for the built engine.")
    ] = None
    build_arguments: Annotated[Names, UNDER_TEST] = field(default_factory=list)
    arguments: Annotated[Names, UNDER_TEST, Doc("More arguments for the timed run.")] = field(
        default_factory=list
    )
    dry_run: Annotated[bool, UNDER_TEST, Doc("Shows the commands, and runs nothing.")] = False
    nsys: Annotated[
        bool, UNDER_TEST, Doc("Profiles with Nsight Systems, and keeps no figures.")
    ] = False
    nsys_build: Annotated[
        bool, UNDER_TEST, Doc("Profiles a new build with Nsight Systems, and keeps no figures.")
    ] = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.version and not re.fullmatch(r"\d{1,2}(\.\d{1,3}){0,3}", self.version):
            raise ValueError(f'version is {self.version!r}. Write it like "10.8".')

    def modes(self) -> Modes:
        """The keys, unless `arguments` has a flag for one."""

        def mode(key: bool, on: str, off: str) -> bool:
            return on in self.arguments or (key and off not in self.arguments)

        return Modes(
            mode(self.cuda_graph, "--useCudaGraph", "--noCudaGraph"),
            mode(self.spin_wait, "--useSpinWait", "--noSpinWait"),
            mode(self.data_transfers, "--includeDataTransfers", "--noDataTransfers"),
        )

    def traits(self) -> Traits:
        lacks = () if self.modes().data_transfers else ("h2d_time", "d2h_time")
        return replace(super().traits(), lacks=lacks, is_called=False, is_checked=True)
