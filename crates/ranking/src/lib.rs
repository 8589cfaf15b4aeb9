//! What to recommend to one person: candidate sources, one rule of eligibility, and a learned ranking. No I/O.
//!
//! A run surveys the log into a [`Knowledge`], which a generation carries. Batch lists, held-out scores, the feed and
//! the real-time layer all come from a [`Ranker`] on it.

mod arrange;
mod blend;
mod brief;
mod candidates;
mod content;
mod explain;
mod fade;
mod features;
mod frequent;
mod fresh;
mod history;
mod knowledge;
mod lists;
mod metrics;
mod neighbours;
mod person;
mod pulse;
mod ranker;
mod segments;
pub mod settings;
mod similar;
mod source;
mod stock;
mod stored;
mod sums;
mod survey;
mod together;
mod trends;

pub use blend::{Blend, Lesson};
pub use content::alike;
pub use explain::{Because, Reasons};
pub use frequent::Habits;
pub use fresh::{Fresh, Recent};
pub use history::Reckoner;
pub use knowledge::{Knowledge, Subjects};
pub use lists::{Ask, Pick};
pub use metrics::{Estimate, Metrics, Scoreboard};
pub use person::{Person, Visit};
pub use pulse::{BUCKET, Pulse, Tick};
pub use ranker::Ranker;
pub use settings::RankingSettings;
pub use source::{Ranking, Source};
pub use survey::{Counters, Survey};

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    Settings(String),
    /// Stored bytes that this release did not write.
    #[error("the stored {0} is damaged, or of a newer format than this release reads")]
    Unreadable(&'static str),
    #[error(transparent)]
    Model(#[from] recoflow_als::Error),
}

impl From<recoflow_data::Error> for Error {
    fn from(error: recoflow_data::Error) -> Self {
        Error::Settings(error.to_string())
    }
}

/// The first byte of everything that this crate stores.
const FORMAT: u8 = 1;

fn encode(value: &impl serde::Serialize) -> Vec<u8> {
    // Only a sequence of unknown length can fail, and nothing here has one.
    postcard::to_extend(value, vec![FORMAT]).unwrap_or_default()
}

fn decode<'a, T: serde::Deserialize<'a>>(bytes: &'a [u8], what: &'static str) -> Result<T> {
    bytes.strip_prefix(&[FORMAT]).and_then(|bytes| postcard::from_bytes(bytes).ok()).ok_or(Error::Unreadable(what))
}
