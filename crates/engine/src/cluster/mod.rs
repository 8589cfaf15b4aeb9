//! Running a job on several hosts: the driver, the workers that stay up, and the connections between them.

mod driver;
mod handshake;
mod link;
mod mesh;
mod protocol;
mod worker;

pub use driver::{Driver, Finished};
pub use handshake::Secret;
pub(crate) use mesh::Mesh;
pub use protocol::Usage;
pub use worker::{Emit, Handler, WorkerServer};
