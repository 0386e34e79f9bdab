"""Counts for Prometheus. No label comes from a client."""

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

SECONDS = (0.05, 0.1, 0.25, 0.5, 1, 2, 5, 10, 30, 60, 300, 1800)


class Metrics:
    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self.requests = Counter("transcribe_requests", "Requests answered.", ["route", "status"], registry=registry)
        self.latency = Histogram(
            "transcribe_request_seconds", "From arrival to answer.", ["route"], buckets=SECONDS, registry=registry
        )
        self.open = Gauge("transcribe_open_requests", "Uploading, waiting or computing.", registry=registry)
        self.audio = Counter("transcribe_audio_seconds", "Audio transcribed.", registry=registry)
        self.compute = Counter("transcribe_compute_seconds", "Time spent decoding and computing.", registry=registry)

    def answered(self, route: str, status: int, seconds: float) -> None:
        self.requests.labels(route, status).inc()
        self.latency.labels(route).observe(seconds)
