//! Where posted events go. The service takes them in, and leaves storing them to an [`Intake`].

use futures_util::future::BoxFuture;

use crate::api::Event;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum IntakeError {
    /// None of the events was stored. The reason goes to the caller.
    #[error("{0}")]
    Invalid(String),
    #[error("events arrive faster than they can be handled")]
    Overloaded,
    #[error("{0}")]
    Unavailable(String),
}

pub trait Intake: Send + Sync {
    /// Returns once the events are stored, with how many of them no filter refused. Their ids and numbers have been
    /// checked.
    fn record(&self, events: Vec<Event>) -> BoxFuture<'_, Result<usize, IntakeError>>;

    /// Removes the user's events from wherever the intake keeps them.
    fn forget<'a>(&'a self, user: &'a str) -> BoxFuture<'a, Result<(), IntakeError>>;
}
