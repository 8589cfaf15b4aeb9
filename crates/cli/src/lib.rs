//! The `recoflow` command. Only this crate prints or exits.

mod args;
mod commands;
mod meter;
mod render;
mod service;
mod upkeep;

use std::ffi::OsString;
use std::io::Write;
use std::sync::Arc;
use std::time::Duration;

use clap::Parser;
use recoflow_data::Progress;
use recoflow_pipeline::Error;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const INTERRUPTED: u8 = 130;

/// How long a job gets to stop by itself, and to clear away its drafts.
const GRACE: Duration = Duration::from_secs(10);

/// Runs a command line, and returns its exit code.
pub fn main(args: impl IntoIterator<Item = OsString>) -> u8 {
    let cli = args::Cli::parse_from(args);
    let progress = Arc::new(Progress::default());
    // Libraries turn panics on damaged files into errors, which say more than a backtrace would.
    let report_panic = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        if panic.location().is_none_or(|place| !place.file().contains("parquet-") && !place.file().contains("arrow-")) {
            report_panic(panic);
        }
    }));
    // A worker holds nothing to clear away, so a signal simply ends it.
    if !matches!(cli.command, args::Command::Worker { .. }) {
        let progress = Arc::clone(&progress);
        let stop = move || {
            if progress.is_cancelled() {
                std::process::exit(INTERRUPTED.into());
            }
            progress.cancel();
            std::thread::spawn(|| {
                std::thread::sleep(GRACE);
                std::process::exit(INTERRUPTED.into())
            });
        };
        // Without a handler the signal ends the process, which is safe too.
        let _ = ctrlc::set_handler(stop);
    }

    let (code, message) = match meter::while_showing(&progress, || commands::run(cli, &progress)) {
        Ok(output) => match std::io::stdout().write_all(output.as_bytes()) {
            Err(e) if e.kind() != std::io::ErrorKind::BrokenPipe => (1, format!("cannot write the report: {e}")),
            _ => return 0,
        },
        Err(error @ Error::Usage(_)) => (2, error.to_string()),
        Err(error @ Error::Refused(_)) => (3, error.to_string()),
        Err(error @ Error::Interrupted) => (INTERRUPTED, error.to_string()),
        Err(error) => (1, error.to_string()),
    };
    meter::say(&format!("error: {message}"));
    code
}
