//! Prometheus series under one prefix, in the text format that every Prometheus reads.

use prometheus::core::Collector;
use prometheus::{
    Gauge, GaugeVec, Histogram, HistogramOpts, IntCounter, IntCounterVec, Opts, Registry,
    TextEncoder,
};

/// Histogram buckets in seconds, from a warm start to a cold machine.
const BUCKETS: [f64; 14] =
    [0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0, 120.0, 300.0, 900.0, 3600.0];

/// A registry of series whose names share one prefix. Registering a name twice panics.
#[derive(Clone)]
pub struct Metrics {
    prefix: &'static str,
    registry: Registry,
}

impl Metrics {
    /// The `Content-Type` of [`Self::text`].
    pub const CONTENT_TYPE: &str = prometheus::TEXT_FORMAT;

    /// Creates an empty registry.
    pub fn new(prefix: &'static str) -> Self {
        Self { prefix, registry: Registry::new() }
    }

    /// Registers a gauge.
    pub fn gauge(&self, name: &str, help: &str) -> Gauge {
        self.register(Gauge::with_opts(self.options(name, help)))
    }

    /// Registers a gauge with labels. The gauge has no series until one is set.
    pub fn gauges(&self, name: &str, help: &str, labels: &[&str]) -> GaugeVec {
        self.register(GaugeVec::new(self.options(name, help), labels))
    }

    /// Registers a counter.
    pub fn counter(&self, name: &str, help: &str) -> IntCounter {
        self.register(IntCounter::with_opts(self.options(name, help)))
    }

    /// Registers a counter with one label. Each of `values` starts as a series at zero, so that
    /// Prometheus sees its first increase.
    pub fn counters(&self, name: &str, help: &str, label: &str, values: &[&str]) -> IntCounterVec {
        let counters = self.register(IntCounterVec::new(self.options(name, help), &[label]));
        values.iter().for_each(|value| counters.with_label_values(&[value]).reset());
        counters
    }

    /// Registers a histogram of seconds.
    pub fn durations(&self, name: &str, help: &str) -> Histogram {
        self.register(Histogram::with_opts(
            HistogramOpts::from(self.options(name, help)).buckets(BUCKETS.into()),
        ))
    }

    /// Every series, in Prometheus's text format.
    pub fn text(&self) -> String {
        TextEncoder::new()
            .encode_to_string(&self.registry.gather())
            .expect("a gathered family has a name and a series")
    }

    fn options(&self, name: &str, help: &str) -> Opts {
        Opts::new(name, help).namespace(self.prefix)
    }

    fn register<T: Collector + Clone + 'static>(&self, series: prometheus::Result<T>) -> T {
        let series = series.expect("a metric's name is a valid constant");
        self.registry.register(Box::new(series.clone())).expect("each name is registered once");
        series
    }
}
