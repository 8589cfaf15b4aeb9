//! How events get in: posted, from brokers and from growing files, into the journal and the archive.

use serde::Deserialize;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct IntakeSettings {}
