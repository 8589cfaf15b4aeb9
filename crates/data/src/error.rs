use std::fmt::Display;
use std::io;

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why data could not be read or written. No message holds a password.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The settings are wrong, or the data is ambiguous without one.
    #[error("{0}")]
    Settings(String),
    /// The data is broken, or past a limit.
    #[error("{0}")]
    Data(String),
    #[error("cannot read {place}: {cause}")]
    Read { place: String, cause: io::Error },
    #[error("cannot write {place}: {cause}")]
    Write { place: String, cause: io::Error },
    /// A worker's share of a file ends inside a quoted field, so the file has to be read whole.
    #[error("{0} cannot be split between workers")]
    Unsplittable(String),
    #[error("interrupted")]
    Interrupted,
}

type Cause = Box<dyn std::error::Error + Send + Sync>;

impl Error {
    /// For `map_err` on anything that fails while reading `place`.
    pub fn reading<E: Into<Cause>>(place: impl Display) -> impl Fn(E) -> Error {
        move |cause| Error::Read { place: place.to_string(), cause: io::Error::other(cause) }
    }

    /// For `map_err` on anything that fails while writing `place`.
    pub fn writing<E: Into<Cause>>(place: impl Display) -> impl Fn(E) -> Error {
        move |cause| Error::Write { place: place.to_string(), cause: io::Error::other(cause) }
    }

    /// Says where a fault in the settings or the data was met.
    pub fn within(self, place: impl Display) -> Error {
        match self {
            Error::Settings(message) => Error::Settings(format!("{place}: {message}")),
            Error::Data(message) => Error::Data(format!("{place}: {message}")),
            other => other,
        }
    }
}
