//! Everything that workers do together: the rating dataflow, training, listing, the stream's window, and the cluster under them.
//!
//! Every worker of a job runs the same code on its own shards, through a [`Team`]. One machine is a team of one.

pub mod cluster;
mod error;
pub mod lists;
mod mailbox;
mod marks;
mod model;
pub mod rating;
mod ratings;
mod route;
mod team;
pub mod window;

pub use error::{Error, Result};
pub use marks::Marks;
pub use model::{MODEL_MANIFEST, Model, ModelDetails, ModelParts};
pub use ratings::Ratings;
pub use team::Team;
