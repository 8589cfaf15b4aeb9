//! Getting lists to customers, and keeping bad ones from them.

pub(crate) mod publish;
mod run;
mod settings;
mod status;

pub use settings::{GateSettings, ScheduleSettings, StoreSettings};
pub use status::Status;
