//! The feed, its experiments and its dashboard, over HTTP and gRPC.

mod intake;

pub use intake::{Event, Intake, IntakeError, Recorded};
