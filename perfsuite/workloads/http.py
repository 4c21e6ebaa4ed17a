"""Requests to the project's own service, which the `server` engine starts."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any

from perfsuite.sdk import (
    JOB,
    UNDER_TEST,
    Call,
    Component,
    DatasetOptions,
    DatasetWorkload,
    Doc,
    Prepared,
    Tensors,
    one_of,
)
from perfsuite.sdk.components import Reply, ServiceComponent
from perfsuite.sdk.options import JsonValue, Parse, SettingText
from perfsuite.sdk.samples.folders import MediaFile
from perfsuite.workloads.contents import by_kind


def _path_on_the_server(value: object) -> str:
    path = str(value).strip()
    if "://" in path.partition("?")[0] or path.startswith("//"):
        raise ValueError('needs only a path, such as "/predict", as perfsuite starts the server.')
    return path if path.startswith("/") else f"/{path}"


_Path = Annotated[str, Parse(_path_on_the_server)]


@dataclass(frozen=True, kw_only=True)
class HttpOptions(DatasetOptions):
    path: Annotated[_Path, UNDER_TEST, Doc('As in "/predict".')]
    method: Annotated[
        Annotated[str, one_of("GET", "POST", "PUT", "PATCH")] | None,
        UNDER_TEST,
        Doc("The default is POST if there is something to send, and else GET."),
    ] = None
    headers: Annotated[dict[str, SettingText], UNDER_TEST] = field(default_factory=dict)
    ready: Annotated[
        _Path | None, UNDER_TEST, Doc("A path that answers with success once the service is ready.")
    ] = None
    body: Annotated[JsonValue, JOB, Doc("The JSON to send. A sample's keys are laid over it.")] = (
        None
    )


class HttpWorkload(DatasetWorkload[HttpOptions]):
    options_type = HttpOptions
    provides = ("service",)
    is_concurrent = has_varying_outputs = True

    def check_sample(self, value: Any) -> None:
        self.inputs_of_sample(value)

    def components(self, prepared: Prepared) -> Mapping[str, Component]:
        return {"model": ServiceComponent(self.options.ready)}

    def drive(self) -> Call:
        return super().drive() if self.varies else self._only.bind(self._request(self.options.body))

    def inputs_of_sample(self, value: Any) -> Tensors:
        if self.options.body is None:
            return self._request(value)
        if not (isinstance(value, dict) and isinstance(self.options.body, dict)):
            raise ValueError("beside a `body`, which is a table, each sample must have keys too")
        return self._request({**self.options.body, **value})

    def named(self, result: Reply) -> Any:
        import mimetypes

        return {
            "reply": by_kind(result.content, mimetypes.guess_extension(result.media_type) or "")
        }

    def _request(self, value: Any) -> Tensors:
        kind, content = _encoded(value)
        headers = {"content-type": kind} if kind else {}
        return {
            "method": self.options.method or ("POST" if kind else "GET"),
            "url": self.options.path,
            "headers": headers | {k.lower(): v for k, v in self.options.headers.items()},
            "content": content,
        }


def _encoded(value: Any) -> tuple[str | None, bytes | None]:
    """Give the media type and the bytes to send."""
    if value is None:
        return None, None
    if isinstance(value, MediaFile):
        import mimetypes

        kind = mimetypes.guess_type(value)[0] or "application/octet-stream"
        return kind, Path(value).read_bytes()
    return "application/json", json.dumps(value, default=_as_json).encode()


def _as_json(value: Any) -> Any:
    if not hasattr(value, "tolist"):
        raise ValueError(f"it holds {type(value).__name__}, which cannot be sent as JSON")
    return value.tolist()
