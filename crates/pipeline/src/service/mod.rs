//! Serving lists: `serve`, `forget` and `demo`.

mod demo;

pub use demo::Demo;
use serde::Deserialize;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ServeSettings {}
