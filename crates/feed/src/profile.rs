//! A user's stored profile, which gives someone without history their segment.

use recoflow_data::catalog::{self, User};
use recoflow_publisher::{Key, Op, Shelf};

use crate::api::ProfileRequest;
use crate::settings::duration;
use crate::{Error, Result, Service, limits};

pub fn key(shelf: &Shelf, user: &str) -> Key {
    shelf.key_for("profile", user)
}

pub fn decode(json: &[u8]) -> Result<User> {
    serde_json::from_slice(json).map_err(|e| Error::unreadable("a profile", e))
}

impl Service {
    pub async fn set_profile(&self, request: ProfileRequest) -> Result<()> {
        limits::size("a profile", prost::Message::encoded_len(&request), limits::MAX_PROFILE)?;
        let ProfileRequest { user, age, gender, attributes } = request;
        let key = key(&self.shelf, limits::id("user", &user)?);
        if age.is_some_and(|age| !(0.0..=200.0).contains(&age)) {
            return Err(Error::Invalid("`age` must be from 0 to 200".into()));
        }
        self.require_store()?;
        let profile = User {
            age,
            gender: gender.as_deref().and_then(catalog::gender),
            attributes: attributes.into_iter().collect(),
        };
        let kept = duration(self.settings.keep_profiles);
        self.shelf.one(Op::set_for(key, serde_json::json!(profile).to_string(), kept)).await?;
        Ok(())
    }
}
