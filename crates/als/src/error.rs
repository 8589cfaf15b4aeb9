/// Why a model could not be trained or used.
#[derive(Debug, Clone, PartialEq, thiserror::Error)]
pub enum Error {
    /// A parameter is out of range.
    #[error("{setting} must be {expected}")]
    Setting { setting: &'static str, expected: String },
    /// The matrices passed in do not fit together.
    #[error("{0}")]
    Input(&'static str),
    #[error("a least-squares system has no unique solution: raise `regularization`, or lower `rank` or `alpha`")]
    Singular,
    #[error("the factors overflowed: lower `alpha`, scale the ratings down, or raise `regularization`")]
    Overflow,
    /// The job was cancelled, or lost touch with another worker.
    #[error("training was interrupted")]
    Interrupted,
}
