//! Threads for work that goes on in the background.

use std::thread::JoinHandle;

use tokio::runtime::{Builder, Runtime};

use crate::{Error, Result};

pub(crate) fn spawn(name: &str, work: impl FnOnce() + Send + 'static) -> Result<JoinHandle<()>> {
    std::thread::Builder::new().name(name.into()).spawn(work).map_err(cannot_start)
}

/// One that runs on the thread that waits for it.
pub(crate) fn runtime() -> Result<Runtime> {
    Builder::new_current_thread().enable_all().build().map_err(cannot_start)
}

fn cannot_start(cause: std::io::Error) -> Error {
    Error::Failed(format!("cannot start a thread: {cause}"))
}
