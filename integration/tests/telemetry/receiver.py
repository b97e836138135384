"""An OTLP receiver on loopback, made of OpenTelemetry's own Python messages and gRPC's own server."""

import gzip
import http.server
import ssl
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import grpc
from opentelemetry.proto.collector.metrics.v1 import metrics_service_pb2 as metrics
from opentelemetry.proto.collector.metrics.v1 import metrics_service_pb2_grpc as metrics_grpc
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2 as traces
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2_grpc as traces_grpc

PATIENCE_S = 45
REQUESTS = {
    "/v1/traces": traces.ExportTraceServiceRequest,
    "/v1/metrics": metrics.ExportMetricsServiceRequest,
}


def plain(attributes):
    return {item.key: getattr(item.value, item.value.WhichOneof("value")) for item in attributes}


class Receiver:
    """`tls` is a certificate's file and its key's, also for clients. The first `refusals` exports fail."""

    def __init__(self, protocol, port=0, tls=None, refusals=0):
        self.spans, self.metrics, self.headers = [], {}, {}
        self.refusals, self.changed = refusals, threading.Condition()
        self.port = (self.serve_grpc if protocol == "grpc" else self.serve_http)(port, tls)

    def serve_grpc(self, port, tls):
        def service(response):
            def export(request, context):
                if not self.take(request, context.invocation_metadata()):
                    context.abort(grpc.StatusCode.UNAVAILABLE, "busy\nERROR forged\x1b[2J")
                return response()

            return SimpleNamespace(Export=export)

        server = grpc.server(ThreadPoolExecutor(4))
        traces_grpc.add_TraceServiceServicer_to_server(service(traces.ExportTraceServiceResponse), server)
        metrics_grpc.add_MetricsServiceServicer_to_server(
            service(metrics.ExportMetricsServiceResponse), server
        )
        if tls:
            certificate, key = (file.read_bytes() for file in tls)
            credentials = grpc.ssl_server_credentials([(key, certificate)], certificate, True)
            port = server.add_secure_port(f"127.0.0.1:{port}", credentials)
        else:
            port = server.add_insecure_port(f"127.0.0.1:{port}")
        server.start()
        self.close = lambda: server.stop(0)
        return port

    def serve_http(self, port, tls):
        receiver = self

        class Handler(http.server.BaseHTTPRequestHandler):
            protocol_version = "HTTP/1.1"

            def do_POST(self):
                assert self.headers["content-type"] == "application/x-protobuf"
                body = self.rfile.read(int(self.headers["content-length"]))
                body = gzip.decompress(body) if self.headers["content-encoding"] == "gzip" else body
                taken = receiver.take(REQUESTS[self.path].FromString(body), self.headers.items())
                self.send_response_only(200 if taken else 503)
                self.send_header("content-length", "0")
                self.end_headers()

        server = http.server.ThreadingHTTPServer(("127.0.0.1", port), Handler)
        if tls:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(*tls)
            context.load_verify_locations(tls[0])
            context.verify_mode = ssl.CERT_REQUIRED
            server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        self.close = lambda: (server.shutdown(), server.server_close())
        return server.server_port

    def take(self, request, headers):
        with self.changed:
            self.refusals -= 1
            if self.refusals >= 0:
                return False
            self.headers.update(headers)
            for source in getattr(request, "resource_spans", []):
                for span in (span for scope in source.scope_spans for span in scope.spans):
                    resource, attributes = plain(source.resource.attributes), plain(span.attributes)
                    self.spans.append(SimpleNamespace(raw=span, resource=resource, attributes=attributes))
            for source in getattr(request, "resource_metrics", []):
                node = plain(source.resource.attributes)["service.instance.id"]
                self.metrics[node] = {it.name: it for scope in source.scope_metrics for it in scope.metrics}
            self.changed.notify_all()
            return True

    def wait(self, find):
        with self.changed:
            found = self.changed.wait_for(find, PATIENCE_S)
            assert found, f"it never came, among {sorted({span.raw.name for span in self.spans})}"
            return found

    def child(self, parent_id, name):
        """Waits for the span of this name whose parent has this id."""
        is_it = lambda span: span.raw.parent_span_id == parent_id and span.raw.name == name  # noqa: E731
        return self.wait(lambda: next(filter(is_it, self.spans), None))
