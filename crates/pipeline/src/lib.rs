//! Settings, and the jobs put together. Every command is a method of [`Context`] that returns a report.

mod batch;
mod checkpoint;
mod context;
mod evaluate;
mod fold_in;
pub mod generate;
mod holdout;
pub mod inflow;
mod init;
mod inspect;
mod job;
pub mod library;
mod memory;
mod ranked;
mod rating;
pub mod realtime;
pub mod report;
pub mod service;
pub mod settings;
mod spark;
mod tables;
mod training;
pub mod upkeep;
mod worker;

pub use batch::{ListOptions, TrainOptions};
pub use context::Context;
pub use evaluate::{EvaluateOptions, Evaluation, Split};
pub use init::Preview;
pub use inspect::{Explanation, Named, Shown};
pub use recoflow_engine::lists::Kind as ListKind;
pub use recoflow_engine::{Error, Result};
pub use recoflow_ranking::Reasons;
pub use settings::Settings;
pub use worker::Worker;
