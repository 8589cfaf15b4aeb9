//! The commands around the running service: `serve`, `stream`, `forget` and `demo`.

pub(crate) mod data_folder;
mod demo;
mod forget;
mod notes;
mod serve;
mod stream;

pub use demo::Demo;
pub use forget::Forgotten;
pub use recoflow_feed::{Log, Settings as ServeSettings};
pub use serve::Serving;

use crate::Error;

fn feed_error(error: recoflow_feed::Error) -> Error {
    match error {
        recoflow_feed::Error::Settings(message) | recoflow_feed::Error::Invalid(message) => Error::Usage(message),
        other => Error::Failed(other.to_string()),
    }
}
