//! The store, Redis or embedded, and the generations of lists in it.
//!
//! Nothing is published in place: a generation is written whole under a new name, checked, and made live by one
//! compare-and-set of a pointer.

mod embedded;
mod error;
mod generation;
mod lists;
mod redis_store;
mod shelf;
mod store;

pub use embedded::EmbeddedStore;
pub use error::{Error, Result};
pub use generation::Generation;
pub use lists::{Batch, ListEncoder, Subject};
pub use redis_store::RedisStore;
pub use shelf::{DEFAULT_PREFIX, Served, Shelf, Summary};
pub use store::{Key, Store};
