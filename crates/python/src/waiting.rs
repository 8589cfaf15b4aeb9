//! Waiting for work that runs without the GIL, while Python still hears Ctrl-C. Errors become exceptions here.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use pyo3::exceptions::PyKeyboardInterrupt;
use pyo3::prelude::*;
use recoflow_data::{Progress, lock};
use recoflow_pipeline::{Context, Error, Result, Settings};

mod exceptions {
    pyo3::import_exception!(recoflow.errors, Error);
    pyo3::import_exception!(recoflow.errors, SettingsError);
}

/// How often signals are looked for.
const TICK: Duration = Duration::from_millis(50);

pub fn raised(error: Error) -> PyErr {
    match error {
        Error::Usage(message) => exceptions::SettingsError::new_err(message),
        Error::Interrupted => PyKeyboardInterrupt::new_err(()),
        other => exceptions::Error::new_err(other.to_string()),
    }
}

pub fn json(report: &impl serde::Serialize) -> Result<String> {
    serde_json::to_string(report).map_err(|e| Error::Failed(format!("cannot write the report: {e}")))
}

/// Runs `work` on threads that end with it, so that a process may fork between calls.
///
/// Ctrl-C cancels the work, which then clears away its drafts. A second one stops waiting for that.
pub fn wait_for<T: Send + 'static>(
    py: Python<'_>,
    settings: Settings,
    work: impl FnOnce(&Context) -> Result<T> + Send + 'static,
) -> PyResult<T> {
    let (progress, (sender, receiver)) = (Arc::new(Progress::default()), mpsc::channel());
    let (shared, receiver) = (Arc::clone(&progress), Mutex::new(receiver));
    let run = move || sender.send(Context::new(settings, shared).and_then(|context| work(&context))).is_ok();
    std::thread::Builder::new().stack_size(8 << 20).spawn(run)?;
    let mut interruption = None;
    loop {
        let outcome = py.detach(|| lock(&receiver).recv_timeout(TICK));
        if let Err(signal) = py.check_signals().and_then(|()| log_notes(py, &progress)) {
            progress.cancel();
            if let Some(first) = interruption.replace(signal) {
                return Err(first);
            }
        }
        let result = match outcome {
            Err(RecvTimeoutError::Timeout) => continue,
            Err(RecvTimeoutError::Disconnected) => Err(Error::Failed("a fault in recoflow ended the job".into())),
            Ok(result) => result,
        };
        return interruption.map_or_else(|| result.map_err(raised), Err);
    }
}

fn log_notes(py: Python<'_>, progress: &Progress) -> PyResult<()> {
    for note in progress.take_notes() {
        py.import("logging")?.call_method1("getLogger", ("recoflow",))?.call_method1("info", (note,))?;
    }
    Ok(())
}
