//! Looking at what is there: the live lists, and a model's scores and the reasons for them.

mod explain;
mod live;
mod score;

use std::collections::HashMap;

use recoflow_data::catalog::{Item, read_items};
use recoflow_ranking::Source;
use serde::Serialize;

pub use self::explain::Explanation;
pub(crate) use self::explain::explanation;
pub use self::live::Shown;
use crate::{Context, Result};

/// An item, with its title if the settings name an item table.
#[derive(Clone, Debug, Serialize)]
pub struct Named {
    pub id: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub title: Option<String>,
    /// In a list, where it came from.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub source: Option<Source>,
}

#[derive(Default)]
pub(crate) struct Titles(HashMap<String, Item>);

impl Titles {
    pub fn name(&self, id: &str) -> Named {
        Named {
            id: id.to_owned(),
            source: None,
            title: self.0.get(id).map(|item| item.title.clone()).filter(|title| !title.is_empty()),
        }
    }
}

impl Context {
    pub(crate) fn titles(&self) -> Result<Titles> {
        Ok(Titles(self.settings.items.as_ref().map(read_items).transpose()?.unwrap_or_default()))
    }
}
