//! Progress on standard error: a bar on a terminal, and a line now and then anywhere else.

use std::io::{IsTerminal, Write};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use indicatif::{HumanDuration, ProgressBar, ProgressStyle};
use recoflow_data::{Progress, Stage};

const TICK: Duration = Duration::from_millis(100);
const BETWEEN_LINES: Duration = Duration::from_secs(3);

/// Writes a line to standard error. If that is closed, there is nobody to tell.
pub fn say(line: &str) {
    let _ = writeln!(std::io::stderr(), "{line}");
}

pub fn while_showing<T>(progress: &Progress, work: impl FnOnce() -> T) -> T {
    let (working, ended) = mpsc::channel::<()>();
    std::thread::scope(|scope| {
        scope.spawn(move || {
            let style =
                ProgressStyle::with_template("{bar:24} {wide_msg}").unwrap_or_else(|_| ProgressStyle::default_bar());
            let (bar, mut last_line) = (ProgressBar::new(1000).with_style(style), Instant::now());
            loop {
                let is_running = ended.recv_timeout(TICK) == Err(RecvTimeoutError::Timeout);
                progress.take_notes().iter().for_each(|note| bar.suspend(|| say(note)));
                match progress.stage() {
                    _ if !is_running => return bar.finish_and_clear(),
                    Some(stage) if std::io::stderr().is_terminal() => {
                        bar.set_position(1000 * stage.done.min(stage.total) / stage.total.max(1));
                        bar.set_message(describe(&stage));
                    }
                    Some(stage) if last_line.elapsed() > BETWEEN_LINES => {
                        say(&describe(&stage));
                        last_line = Instant::now();
                    }
                    _ => {}
                }
            }
        });
        let _working = working;
        work()
    })
}

fn describe(stage: &Stage) -> String {
    let left = |seconds| HumanDuration(Duration::from_secs_f64(f64::min(seconds, 1e9)));
    let estimate = stage
        .seconds_left()
        .map(|seconds| format!(": {}%, about {} left", 100 * stage.done / stage.total, left(seconds)));
    let detail = if stage.detail.is_empty() { String::new() } else { format!(" ({})", stage.detail) };
    format!("{}{}{detail}", stage.name, estimate.unwrap_or_default())
}
