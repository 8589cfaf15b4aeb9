pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why events could not be taken in or kept. No message holds a password.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    Settings(String),
    /// A store, a broker or a disk failed, and may recover.
    #[error("{0}")]
    Failed(String),
    #[error("events arrive faster than the store takes them")]
    Overloaded,
    #[error("{0} was written by another version of recoflow")]
    Version(&'static str),
}

impl From<recoflow_data::Error> for Error {
    fn from(error: recoflow_data::Error) -> Self {
        match error {
            recoflow_data::Error::Settings(message) => Error::Settings(message),
            other => Error::Failed(other.to_string()),
        }
    }
}

impl From<recoflow_publisher::Error> for Error {
    fn from(error: recoflow_publisher::Error) -> Self {
        Error::Failed(error.to_string())
    }
}

impl From<postcard::Error> for Error {
    fn from(error: postcard::Error) -> Self {
        Error::Failed(format!("stored events are damaged: {error}"))
    }
}
