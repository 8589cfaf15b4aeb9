//! `status`.

use recoflow_publisher::Summary;
use serde::Serialize;

use super::publish::store_error;
use crate::{Context, Result};

#[derive(Debug, Serialize)]
pub struct Status {
    pub store: String,
    pub live: Option<Summary>,
}

impl Context {
    pub fn status(&self) -> Result<Status> {
        let shelf = self.shelf()?;
        Ok(Status { store: shelf.describe(), live: shelf.status().map_err(store_error)? })
    }
}
