//! Serving lists: `serve`, `forget` and `demo`.

mod demo;
mod forget;
mod serve;

pub use demo::Demo;
pub use forget::Forgotten;
pub(crate) use forget::erase_files;
pub use recoflow_feed::{Log, Settings as ServeSettings};
pub use serve::Serving;

use crate::Error;

fn feed_error(error: recoflow_feed::Error) -> Error {
    match error {
        recoflow_feed::Error::Settings(message) | recoflow_feed::Error::Invalid(message) => Error::Usage(message),
        other => Error::Failed(other.to_string()),
    }
}
