pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why lists could not be published or read. No message holds a password.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    Settings(String),
    #[error("cannot use {store}: {cause}")]
    Store { store: String, cause: String },
    #[error("nothing was published: {0}")]
    Refused(String),
    #[error("nothing was published: a rollback, or a publish that began later, has overtaken this one")]
    Superseded,
    /// The store holds something that this release did not write.
    #[error("{0}")]
    Unreadable(String),
}
