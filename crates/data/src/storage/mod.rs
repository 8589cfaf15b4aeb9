//! Files on disk or in S3: finding, pinning and reading inputs, and replacing outputs atomically.

mod input;
mod location;
mod output;
mod s3;

pub use input::{DATA_FOLDER, Input, find};
pub use location::{Location, Sink};
pub use output::{Draft, MANIFEST, Manifest, Output};

use std::sync::OnceLock;

use tokio::runtime::Runtime;

/// The runtime for the clients that are asynchronous. A job that uses none never starts it.
pub(crate) fn runtime() -> std::io::Result<&'static Runtime> {
    static RUNTIME: OnceLock<std::io::Result<Runtime>> = OnceLock::new();
    let start = || tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build();
    RUNTIME.get_or_init(start).as_ref().map_err(std::io::Error::other)
}
