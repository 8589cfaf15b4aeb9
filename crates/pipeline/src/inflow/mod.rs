//! How events get in: posted, from brokers and from growing files, into the journal and the archive.

mod background;
mod posted;
pub(crate) mod threads;

use recoflow_data::read::Source;
use recoflow_data::storage::Location;
use recoflow_data::time::{DAY, Period};
use recoflow_intake::{Archive, History, Journal, streams};
use recoflow_publisher::{DEFAULT_PREFIX, Shelf};
use serde::Deserialize;

pub use self::background::Inflow;
use crate::settings::DEFAULT_FILE;
use crate::{Context, Error, Result, Settings};

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct IntakeSettings {
    /// How long events stay in the store, and in the real-time layer.
    pub window: Period,
    /// A folder, on disk or in S3. By default `archive` in the data folder.
    pub archive: Option<String>,
    pub archive_every: Period,
    /// Train although some events are neither in the archive nor in the store any more.
    pub allow_gap: bool,
}

impl Default for IntakeSettings {
    fn default() -> Self {
        let (window, archive_every) = (Period(Some(3 * DAY)), Period(Some(60_000)));
        IntakeSettings { window, archive: None, archive_every, allow_gap: false }
    }
}

impl IntakeSettings {
    /// In milliseconds.
    pub fn window(&self) -> Result<i64> {
        self.window.0.ok_or_else(|| Error::Usage("`window` under [stream] must be a length of time".into()))
    }
}

pub(crate) fn intake_error(error: recoflow_intake::Error) -> Error {
    match error {
        recoflow_intake::Error::Settings(message) => Error::Usage(message),
        other => Error::Failed(other.to_string()),
    }
}

impl Context {
    fn archive(&self) -> Result<Archive> {
        let (stream, prefix) = (&self.settings.stream, &self.settings.store.prefix);
        // Shops that share a data folder must not train on each other's events.
        let own = if prefix == DEFAULT_PREFIX { "archive".into() } else { format!("archive-{prefix}") };
        let folder = stream.archive.as_deref().map_or_else(|| self.in_dir(&own), Location::from);
        Ok(Archive { folder, window: stream.window()?, allow_gap: stream.allow_gap })
    }

    /// The pinned logs and archive, and the streamed events that they have. `paths` are those of the command line.
    /// With the `shelf` that a run publishes to, what waits in its journal is archived first.
    pub fn history(&self, paths: &[String], shelf: Option<&Shelf>) -> Result<History> {
        let (mut sources, archive) = (with_paths(&self.settings, paths)?, self.archive()?);
        let snapshot = match shelf {
            Some(shelf) => archive.complete(&Journal::new(shelf), &self.progress),
            None => archive.snapshot(),
        };
        let snapshot = snapshot.map_err(intake_error)?;
        // A [log] may only say how the command line's files are spelled.
        sources.retain(|source| snapshot.files.is_empty() || !is_bare(source));
        let history = History::pin(&sources, snapshot).map_err(intake_error)?;
        match (history.log.sources.is_empty(), sources.is_empty()) {
            (false, _) => Ok(history),
            (true, true) => Err(Error::Usage(format!(
                "name a log, or set `paths` under [log] in {DEFAULT_FILE}, or post events to `serve` first"
            ))),
            (true, false) => {
                Err(Error::Failed(format!("there are no events yet: no log has any, nor has {}", archive.folder)))
            }
        }
    }
}

fn is_bare(source: &Source) -> bool {
    !streams(source) && !source.has_log() && source.database.is_none() && source.frame.is_none()
}

/// All sources, with `paths` in the place of the own log of the one that is not only a stream.
fn with_paths(settings: &Settings, paths: &[String]) -> Result<Vec<Source>> {
    if paths.is_empty() {
        return Ok(settings.log.clone());
    }
    let (only_streams, log) = settings.log.iter().cloned().partition(|source| streams(source) && !source.has_log());
    Ok([Settings { log, ..Settings::default() }.sources(paths)?, only_streams].concat())
}
