use serde::{Deserialize, Serialize};

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a job failed, by what its caller should do about it. It crosses from a worker to the driver as it is.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error, Serialize, Deserialize)]
pub enum Error {
    /// The command or the settings must change.
    #[error("{0}")]
    Usage(String),
    #[error("{0}")]
    Failed(String),
    /// The quality gate, or a pause, keeps the result from being published.
    #[error("{0}")]
    Refused(String),
    /// The factors have overflowed.
    #[error("{0}")]
    NotFinite(String),
    /// The job can be run again with this file read whole.
    #[error("{0} cannot be split between workers")]
    Unsplittable(String),
    /// The job can be run again without this worker.
    #[error("worker {address} is lost: {reason}")]
    Lost { address: String, reason: String },
    #[error("interrupted")]
    Interrupted,
}

impl From<recoflow_data::Error> for Error {
    fn from(error: recoflow_data::Error) -> Self {
        match error {
            recoflow_data::Error::Settings(message) => Error::Usage(message),
            recoflow_data::Error::Unsplittable(file) => Error::Unsplittable(file),
            recoflow_data::Error::Interrupted => Error::Interrupted,
            other => Error::Failed(other.to_string()),
        }
    }
}

impl From<recoflow_als::Error> for Error {
    fn from(error: recoflow_als::Error) -> Self {
        match error {
            recoflow_als::Error::Setting { .. } => Error::Usage(error.to_string()),
            recoflow_als::Error::Overflow => Error::NotFinite(error.to_string()),
            recoflow_als::Error::Interrupted => Error::Interrupted,
            other => Error::Failed(other.to_string()),
        }
    }
}

impl From<recoflow_ranking::Error> for Error {
    fn from(error: recoflow_ranking::Error) -> Self {
        match error {
            recoflow_ranking::Error::Settings(message) => Error::Usage(message),
            recoflow_ranking::Error::Model(error) => error.into(),
            other => Error::Failed(other.to_string()),
        }
    }
}
