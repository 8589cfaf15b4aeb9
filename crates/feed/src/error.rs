use crate::IntakeError;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    Settings(String),
    #[error("{0}")]
    Invalid(String),
    #[error("{0}")]
    Unauthorized(&'static str),
    #[error("{0}")]
    Forbidden(&'static str),
    #[error("{0}")]
    NotFound(String),
    #[error("{0}")]
    TooLarge(String),
    /// The caller should slow down.
    #[error("{0}")]
    Busy(String),
    /// The store or the server cannot answer for now.
    #[error("{0}")]
    Unavailable(String),
    #[error("{0}")]
    Failed(String),
}

impl From<recoflow_publisher::Error> for Error {
    fn from(error: recoflow_publisher::Error) -> Error {
        Error::Unavailable(error.to_string())
    }
}

impl From<IntakeError> for Error {
    fn from(error: IntakeError) -> Error {
        match error {
            IntakeError::Invalid(reason) => Error::Invalid(reason),
            IntakeError::Overloaded => Error::Busy(error.to_string()),
            IntakeError::Unavailable(reason) => Error::Unavailable(reason),
        }
    }
}

impl Error {
    pub(crate) fn unreadable(what: &str, error: impl std::fmt::Display) -> Error {
        Error::Failed(format!("{what} in the store was not written by this release: {error}"))
    }
}
