//! Getting lists to customers, and keeping bad ones from them.

mod charts;
mod gate;
mod page;
pub(crate) mod publish;
mod record;
mod run;
mod schedule;
mod settings;
mod status;
mod table;
mod webhook;

pub use gate::{Check, Finding, Verdict};
pub use recoflow_publisher::{Run, RunOutcome};
pub use record::Record;
pub use settings::{GateSettings, ScheduleSettings, StoreSettings};
pub use status::Status;

/// The time of a run, as reports and logs give it.
pub fn to_the_second(time: i64) -> String {
    recoflow_data::time::show(time / 1000 * 1000)
}
