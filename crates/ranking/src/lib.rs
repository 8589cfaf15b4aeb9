//! How good lists are. No I/O.

mod metrics;

pub use metrics::{Estimate, Metrics, Scoreboard};
