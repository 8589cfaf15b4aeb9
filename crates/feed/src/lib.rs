//! The feed, its experiments and its dashboard, over HTTP and gRPC.
//!
//! A [`Watcher`] follows the store, a [`Service`] answers from the store and the watcher's [`Snapshot`], and a
//! [`Server`] puts the service on a socket. No process holds anything that another copy would need.

/// The messages and the service of `proto/recoflow.proto`.
pub mod api {
    include!(concat!(env!("OUT_DIR"), "/recoflow.v1.rs"));
}

mod erasure;
mod error;
mod events;
mod experiments;
mod feed;
mod gathering;
mod intake;
mod items;
mod limits;
mod listing;
mod lists;
mod log;
mod lookup;
pub mod profile;
mod server;
mod service;
mod settings;
mod visitor;
mod watch;

pub use erasure::erase;
pub use error::{Error, Result};
pub use intake::{Intake, IntakeError};
pub use log::Log;
pub use server::{Keys, Server};
pub use service::Service;
pub use settings::{Experiment, Settings, Variant};
pub use watch::changes::changed_items;
pub use watch::{Snapshot, Watcher, pulse_key};
