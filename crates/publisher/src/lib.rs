//! The store, Redis or embedded, and the generations of lists in it.
//!
//! A [`Shelf`] runs batches of [`Op`]s, which mean the same in every store. All else is written once, above that.
//!
//! Nothing is published in place: a generation is written whole under a new name, checked, and made live by one
//! compare-and-set of a pointer.

mod blocking;
mod embedded;
mod erased;
mod error;
mod generation;
mod key;
mod lease;
mod lists;
mod live;
mod op;
mod pointer;
mod runs;
mod server;
mod shelf;
mod store;
mod template;
mod writer;
mod written;

pub use blocking::wait;
pub use erased::Erasures;
pub use error::{Error, Result};
pub use generation::{Generation, Terms};
pub use key::{Key, MAX_KEY_BYTES};
pub use lease::Lease;
pub use lists::{Batch, ListEncoder, Subject};
pub use live::{Measures, Served, Summary};
pub use op::{Entry, EntryId, Op, Reply};
pub use runs::{Run, RunOutcome, Score};
pub use shelf::{DEFAULT_PREFIX, Shelf};
pub use store::Patience;
pub use template::{Template, TemplateKind};
pub use writer::{Ticket, Writer};
pub use written::Receipt;
