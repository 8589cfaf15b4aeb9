//! The JSON that callers send, where it is looser than the messages of the `.proto` file: an id may be a number, and a
//! time may be text.

use std::collections::BTreeMap;

use recoflow_data::time::Clock;
use serde::de::Error as _;
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;
use utoipa::{IntoParams, ToSchema};

use crate::{Error, Result, api};

/// A string, or a number or boolean as it is spelled, so that an id keeps every digit.
struct Text(String);

impl<'de> Deserialize<'de> for Text {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Text, D::Error> {
        Text::of(<&RawValue>::deserialize(deserializer)?).ok_or(D::Error::custom("expected a string or a number"))
    }
}

impl Text {
    fn of(raw: &RawValue) -> Option<Text> {
        match raw.get().as_bytes().first()? {
            b'"' => serde_json::from_str(raw.get()).ok().map(Text),
            b'[' | b'{' | b'n' => None,
            _ => Some(Text(raw.get().to_owned())),
        }
    }

    fn time(&self, clock: &Clock) -> Result<i64, String> {
        let expected = "give RFC 3339 text, or seconds or milliseconds since 1970";
        let quoted = recoflow_data::spelling::quoted(&self.0);
        clock.parse(self.0.as_bytes()).map_err(|_| format!("{quoted} is not a time: {expected}"))
    }
}

fn utc() -> Result<Clock> {
    Clock::new(None).map_err(|e| Error::Failed(e.to_string()))
}

/// Tells `null` from a field that is left out.
fn present<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Option<Text>>, D::Error> {
    Option::deserialize(deserializer).map(Some)
}

pub fn parse<'a, T: Deserialize<'a>>(body: &'a [u8]) -> Result<T> {
    serde_json::from_slice(body).map_err(|e| Error::Invalid(format!("the body is not the JSON that is expected: {e}")))
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct ListQuery {
    #[param(minimum = 1, maximum = 1000, default = 10, nullable = false)]
    count: Option<u32>,
    /// Only items of this category.
    #[param(nullable = false)]
    category: Option<String>,
    /// Adds each item's details and counters.
    #[param(default = false, nullable = false)]
    details: Option<bool>,
    #[param(ignore)]
    channel: Option<String>,
    #[param(ignore)]
    user: Option<String>,
}

impl ListQuery {
    pub fn into_request(self, user: Option<String>, item: Option<String>) -> api::ListRequest {
        let ListQuery { count, category, channel, .. } = self;
        api::ListRequest {
            user: user.or(self.user),
            item,
            count,
            category,
            channel,
            details: self.details == Some(true),
        }
    }
}

#[derive(Default, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct PageBody {
    /// `personal` (the default), `hot`, `frequent`, or a category. `category:NAME` is always a category.
    channel: Option<String>,
    #[schema(minimum = 1, maximum = 1000, default = 10)]
    count: Option<u32>,
    /// Asks for the channel's stored page at or before this time, in milliseconds. A time after its latest page asks
    /// for a new one.
    #[schema(minimum = 0)]
    timestamp: Option<i64>,
    /// A request that repeats a key gets the same page again. The header `Idempotency-Key` does the same.
    #[schema(min_length = 1, max_length = 1024)]
    idempotency_key: Option<String>,
    /// Adds each item's details and counters.
    details: Option<bool>,
}

impl PageBody {
    pub fn into_request(self, user: String, key: Option<String>) -> api::PageRequest {
        let PageBody { channel, count, timestamp, idempotency_key, details } = self;
        let (idempotency_key, details) = (key.or(idempotency_key), details == Some(true));
        api::PageRequest { user, channel, count, timestamp, idempotency_key, details }
    }
}

/// Further fields are kept for the log's filters.
#[derive(ToSchema)]
#[expect(dead_code, reason = "it describes what `events` reads")]
pub struct Event {
    #[schema(min_length = 1, max_length = 1024)]
    user: String,
    #[schema(min_length = 1, max_length = 1024)]
    item: String,
    /// Needed unless there is a `rating`.
    #[schema(min_length = 1, max_length = 1024, example = "click")]
    action: Option<String>,
    /// RFC 3339 text, or seconds or milliseconds since 1970. By default, now.
    time: Option<Time>,
    /// An event that is sent again with the same id counts once.
    event_id: Option<String>,
    quantity: Option<f64>,
    rating: Option<f64>,
    /// The token with which the item was listed.
    token: Option<String>,
}

#[derive(Deserialize, ToSchema)]
#[serde(untagged)]
#[expect(dead_code, reason = "it describes what `Text::time` reads")]
pub enum Time {
    Text(String),
    Number(f64),
}

pub fn events(body: &[u8]) -> Result<Vec<api::Event>> {
    let is_one = body.trim_ascii_start().starts_with(b"{");
    let (objects, clock): (Vec<&RawValue>, _) = (if is_one { vec![parse(body)?] } else { parse(body)? }, utc()?);
    crate::limits::events(objects.len())?;
    let read = |object: &RawValue| -> Result<api::Event, String> {
        let fields: BTreeMap<String, &RawValue> = serde_json::from_str(object.get()).map_err(|_| "it is no object")?;
        let mut event = api::Event::default();
        for (name, raw) in fields.into_iter().filter(|(_, raw)| raw.get() != "null") {
            let text = || Text::of(raw).ok_or_else(|| format!("`{name}` must be a string or a number"));
            let number = || text()?.0.parse().map_err(|_| format!("`{name}` must be a number"));
            match &*name {
                "user" => event.user = text()?.0,
                "item" => event.item = text()?.0,
                "action" => event.action = text()?.0,
                "time" => event.time = Some(text()?.time(&clock)?),
                "event_id" => event.event_id = Some(text()?.0),
                "token" => event.token = Some(text()?.0),
                "quantity" => event.quantity = Some(number()?),
                "rating" => event.rating = Some(number()?),
                _ => drop(event.fields.insert(name, Text::of(raw).map_or_else(|| raw.get().to_owned(), |text| text.0))),
            }
        }
        Ok(event)
    };
    let numbered = objects.into_iter().zip(1..);
    numbered.map(|(object, n)| read(object).map_err(|e| Error::Invalid(format!("event {n}: {e}")))).collect()
}

/// A field that is left out keeps its value.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct ItemBody {
    title: Option<String>,
    text: Option<String>,
    #[schema(value_type = Option<Vec<String>>)]
    tags: Option<Vec<Text>>,
    #[schema(value_type = Option<Vec<String>>)]
    categories: Option<Vec<Text>>,
    /// Short for `categories` with one name.
    #[schema(value_type = Option<String>)]
    category: Option<Text>,
    #[schema(value_type = Option<String>)]
    parent_category: Option<Text>,
    /// `null` removes the time.
    #[serde(default, deserialize_with = "present")]
    #[schema(value_type = Option<Time>)]
    published: Option<Option<Text>>,
    /// `null` removes the time.
    #[serde(default, deserialize_with = "present")]
    #[schema(value_type = Option<Time>)]
    expires: Option<Option<Text>>,
    available: Option<bool>,
    /// Takes the item down, or brings it back.
    hidden: Option<bool>,
}

impl ItemBody {
    pub fn into_request(self, item: String) -> Result<api::ItemChange> {
        let ItemBody { title, text, available, hidden, .. } = self;
        let names = |texts: Vec<Text>| api::Names { names: texts.into_iter().map(|text| text.0).collect() };
        let categories = match (self.categories, self.category) {
            (Some(_), Some(_)) => return Err(Error::Invalid("give `category` or `categories`, not both".into())),
            (all, one) => all.or(one.map(|name| vec![name])).map(names),
        };
        let clock = utc()?;
        let time = |text: Option<Text>| text.map_or(Ok(0), |text| text.time(&clock).map_err(Error::Invalid));
        let (published, expires) = (self.published.map(time).transpose()?, self.expires.map(time).transpose()?);
        let (tags, parent_category) = (self.tags.map(names), self.parent_category.map(|text| text.0));
        Ok(api::ItemChange {
            item,
            title,
            text,
            tags,
            categories,
            parent_category,
            published,
            expires,
            available,
            hidden,
        })
    }
}

/// What places a user without history in a segment.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct ProfileBody {
    #[schema(minimum = 0, maximum = 200)]
    age: Option<f64>,
    #[schema(value_type = Option<String>)]
    gender: Option<Text>,
    #[serde(default)]
    #[schema(value_type = BTreeMap<String, String>)]
    attributes: BTreeMap<String, Text>,
}

impl ProfileBody {
    pub fn into_request(self, user: String) -> api::ProfileRequest {
        let attributes = self.attributes.into_iter().map(|(name, text)| (name, text.0)).collect();
        api::ProfileRequest { user, age: self.age, gender: self.gender.map(|text| text.0), attributes }
    }
}
