//! Counting and timing requests, for Prometheus and for the dashboard.

use std::collections::VecDeque;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::metrics::{counter::Counter, gauge::Gauge};
use prometheus_client::registry::{Registry, Unit};
use recoflow_data::lock;
use serde::Serialize;

use super::operation::Operation;
use crate::Service;

pub const SAMPLE_EVERY: Duration = Duration::from_secs(2);
const SAMPLES: usize = 450;

/// Latencies are counted in steps of a quarter of a doubling, from a microsecond.
const STEPS: usize = 100;

#[derive(Clone, Debug, Hash, PartialEq, Eq, prometheus_client::encoding::EncodeLabelSet)]
struct Labels {
    operation: &'static str,
    protocol: &'static str,
    status: u16,
}

#[derive(Clone, Copy, Serialize)]
pub struct Sample {
    time: i64,
    per_second: f64,
    errors_per_second: f64,
    p50_ms: Option<f64>,
    p99_ms: Option<f64>,
}

#[derive(Serialize)]
pub struct Total {
    operation: &'static str,
    requests: u64,
    errors: u64,
    p50_ms: Option<f64>,
    p99_ms: Option<f64>,
}

struct Meter {
    seconds: Histogram,
    steps: [AtomicU64; STEPS],
    errors: AtomicU64,
}

struct Samples {
    taken: Instant,
    steps: [u64; STEPS],
    errors: u64,
    kept: VecDeque<Sample>,
}

pub struct Traffic {
    registry: Registry,
    requests: Family<Labels, Counter>,
    meters: Vec<Meter>,
    samples: Mutex<Samples>,
    store_up: Gauge,
    published: Gauge,
    pub in_flight: Gauge,
}

impl Traffic {
    pub fn new(service: &Service) -> Traffic {
        let mut registry = Registry::with_prefix("recoflow");
        let (requests, [store_up, published, in_flight]) = (Family::default(), [(); 3].map(|()| Gauge::default()));
        let seconds = Family::<[(&str, &str); 1], Histogram>::new_with_constructor(|| {
            Histogram::new(exponential_buckets(0.000_1, 2.0, 16))
        });
        let meter = |operation: Operation| Meter {
            seconds: seconds.get_or_create_owned(&[("operation", operation.name())]),
            steps: [const { AtomicU64::new(0) }; STEPS],
            errors: AtomicU64::new(0),
        };
        let meters = Operation::all().map(meter).collect();
        registry.register("requests", "Requests that were answered", requests.clone());
        registry.register_with_unit("request_duration", "The time to answer", Unit::Seconds, seconds);
        registry.register("requests_in_flight", "Requests in progress", in_flight.clone());
        registry.register("store_up", "Whether the store answers", store_up.clone());
        registry.register_with_unit("generation_published", "When it was published", Unit::Seconds, published.clone());
        registry.register("degraded_answers", "Hot lists served while the store was down", service.degraded.clone());
        registry.register("events_stored", "Posted events that were stored", service.stored.clone());
        registry.register("events_dropped", "Posted events that a rule dropped", service.dropped.clone());
        let samples =
            Mutex::new(Samples { taken: Instant::now(), steps: [0; STEPS], errors: 0, kept: VecDeque::new() });
        Traffic { registry, requests, meters, samples, store_up, published, in_flight }
    }

    pub fn observe(&self, operation: Operation, protocol: &'static str, status: u16, took: Duration) {
        self.requests.get_or_create(&Labels { operation: operation.name(), protocol, status }).inc();
        let (meter, seconds) = (&self.meters[operation.index()], took.as_secs_f64());
        meter.seconds.observe(seconds);
        meter.steps[(((seconds * 1e6).log2() * 4.0) as usize).min(STEPS - 1)].fetch_add(1, Relaxed);
        if status >= 500 {
            meter.errors.fetch_add(1, Relaxed);
        }
    }

    pub fn prometheus(&self, service: &Service) -> String {
        self.store_up.set(service.watcher.is_up().into());
        self.published.set(service.watcher.snapshot().summary.as_ref().map_or(0, |summary| summary.published / 1000));
        let mut text = String::new();
        // Writing to a string cannot fail.
        let _ = prometheus_client::encoding::text::encode(&mut text, &self.registry);
        text
    }

    fn watched(&self) -> impl Iterator<Item = (Operation, &Meter)> {
        Operation::all().zip(&self.meters).filter(|(operation, _)| operation.is_traffic())
    }

    /// Notes the traffic since the last call.
    pub fn sample(&self) {
        let steps: [u64; STEPS] = std::array::from_fn(|i| self.watched().map(|(_, m)| m.steps[i].load(Relaxed)).sum());
        let errors: u64 = self.watched().map(|(_, meter)| meter.errors.load(Relaxed)).sum();
        let mut last = lock(&self.samples);
        let (new, seconds) = (std::array::from_fn(|i| steps[i] - last.steps[i]), last.taken.elapsed().as_secs_f64());
        let sample = Sample {
            time: recoflow_data::time::now(),
            per_second: new.iter().sum::<u64>() as f64 / seconds,
            errors_per_second: (errors - last.errors) as f64 / seconds,
            p50_ms: quantile(&new, 0.5),
            p99_ms: quantile(&new, 0.99),
        };
        if last.kept.len() == SAMPLES {
            last.kept.pop_front();
        }
        last.kept.push_back(sample);
        (last.taken, last.steps, last.errors) = (Instant::now(), steps, errors);
    }

    pub fn samples(&self) -> Vec<Sample> {
        lock(&self.samples).kept.iter().copied().collect()
    }

    /// Since the start, for each operation that was asked for.
    pub fn totals(&self) -> Vec<Total> {
        let total = |(operation, meter): (Operation, &Meter)| {
            let (steps, errors) = (meter.steps.each_ref().map(|step| step.load(Relaxed)), meter.errors.load(Relaxed));
            let (p50_ms, p99_ms) = (quantile(&steps, 0.5), quantile(&steps, 0.99));
            Total { operation: operation.name(), requests: steps.iter().sum(), errors, p50_ms, p99_ms }
        };
        self.watched().map(total).filter(|total| total.requests > 0).collect()
    }
}

/// In milliseconds, at the middle of its step.
fn quantile(steps: &[u64; STEPS], share: f64) -> Option<f64> {
    let (wanted, mut sum) = ((steps.iter().sum::<u64>() as f64 * share).max(1.0), 0);
    let step = steps.iter().position(|count| {
        sum += count;
        sum as f64 >= wanted
    })?;
    Some(((step as f64 + 0.5) / 4.0).exp2() / 1000.0)
}
