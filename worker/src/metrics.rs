//! Prometheus series under one prefix, in the text format that every Prometheus reads.

use prometheus::core::Collector;
use prometheus::{
    Gauge, GaugeVec, Histogram, HistogramOpts, IntCounter, IntCounterVec, Opts, Registry,
    TextEncoder,
};

/// For durations, from a warm start to a cold machine.
const BUCKETS: [f64; 14] =
    [0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0, 120.0, 300.0, 900.0, 3600.0];

#[derive(Clone)]
pub struct Metrics {
    prefix: &'static str,
    registry: Registry,
}

impl Metrics {
    pub const CONTENT_TYPE: &str = prometheus::TEXT_FORMAT;

    pub fn new(prefix: &'static str) -> Self {
        Self { prefix, registry: Registry::new() }
    }

    pub fn gauge(&self, name: &str, help: &str) -> Gauge {
        self.add(Gauge::with_opts(self.options(name, help)))
    }

    /// It has no series until one is set.
    pub fn gauges(&self, name: &str, help: &str, labels: &[&str]) -> GaugeVec {
        self.add(GaugeVec::new(self.options(name, help), labels))
    }

    pub fn counter(&self, name: &str, help: &str) -> IntCounter {
        self.add(IntCounter::with_opts(self.options(name, help)))
    }

    /// Each of `values` has a series from the start, so that its first increase shows as one.
    pub fn counters(&self, name: &str, help: &str, label: &str, values: &[&str]) -> IntCounterVec {
        let counters = self.add(IntCounterVec::new(self.options(name, help), &[label]));
        values.iter().for_each(|value| counters.with_label_values(&[value]).reset());
        counters
    }

    pub fn durations(&self, name: &str, help: &str) -> Histogram {
        self.add(Histogram::with_opts(
            HistogramOpts::from(self.options(name, help)).buckets(BUCKETS.into()),
        ))
    }

    pub fn text(&self) -> String {
        TextEncoder::new()
            .encode_to_string(&self.registry.gather())
            .expect("a gathered family has a name and a series")
    }

    fn options(&self, name: &str, help: &str) -> Opts {
        Opts::new(name, help).namespace(self.prefix)
    }

    fn add<T: Collector + Clone + 'static>(&self, made: prometheus::Result<T>) -> T {
        let added = made
            .and_then(|series| self.registry.register(Box::new(series.clone())).map(|()| series));
        added.expect("names are constants, valid and distinct")
    }
}
