"""Decodes OTLP trace requests with OpenTelemetry's own classes, and prints the spans as JSON.

Usage: spans.py FILE...
"""

import json
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import (
    ExportTraceServiceRequest,
)
from opentelemetry.proto.common.v1.common_pb2 import AnyValue, KeyValue
from opentelemetry.proto.trace.v1.trace_pb2 import Span, Status


def plain(value: AnyValue) -> object:
    if value.HasField("array_value"):
        return [plain(item) for item in value.array_value.values]
    return getattr(value, value.WhichOneof("value") or "string_value")


def by_key(attributes: Iterable[KeyValue]) -> dict[str, object]:
    return {attribute.key: plain(attribute.value) for attribute in attributes}


def spans_in(file: str) -> Iterator[dict[str, object]]:
    request = ExportTraceServiceRequest.FromString(Path(file).read_bytes())
    for of_resource in request.resource_spans:
        for of_scope in of_resource.scope_spans:
            for span in of_scope.spans:
                yield {
                    "resource": by_key(of_resource.resource.attributes),
                    "name": span.name,
                    "kind": Span.SpanKind.Name(span.kind),
                    "status": Status.StatusCode.Name(span.status.code),
                    "trace_id": span.trace_id.hex(),
                    "span_id": span.span_id.hex(),
                    "parent_id": span.parent_span_id.hex(),
                    "start_ms": span.start_time_unix_nano // 1_000_000,
                    "nanos": span.end_time_unix_nano - span.start_time_unix_nano,
                    "attributes": by_key(span.attributes),
                    "events": [event.name for event in span.events],
                }


if __name__ == "__main__":
    print(json.dumps([span for file in sys.argv[1:] for span in spans_in(file)]))
