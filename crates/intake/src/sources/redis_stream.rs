//! A Redis stream, read in a consumer group.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use recoflow_data::log::{Actions, MessageReader};
use recoflow_data::read::{Format, Record, RedisSource, Source, Start, secret};
use redis::aio::MultiplexedConnection;
use redis::streams::{StreamAutoClaimReply, StreamId, StreamInfoConsumersReply, StreamReadReply};
use redis::{AsyncConnectionConfig, Client, Value, cmd};

use super::identity;
use crate::{Error, Inlet, Origin, Place, Result};

const BATCH: usize = 2048;
const BLOCK: Duration = Duration::from_secs(1);
const TIMEOUT: Duration = Duration::from_secs(15);

/// Entries that wait this long for their acknowledgement are taken over. If their consumer lives, they are repeats.
const ABANDONED: Duration = Duration::from_secs(5);

/// Each start has a name of its own, so a consumer that has been silent this long is removed from the group.
const GONE: Duration = Duration::from_secs(3600);

const NAME: &str = "recoflow-";

pub(super) struct Consumer {
    reader: MessageReader,
    client: Client,
    key: String,
    group: String,
    name: String,
    field: Option<String>,
    start: Start,
}

impl From<redis::RedisError> for Error {
    fn from(error: redis::RedisError) -> Self {
        Error::Failed(format!("Redis: {error}"))
    }
}

impl Consumer {
    pub fn new(source: &Source, redis: &RedisSource, actions: &Actions, group: String) -> Result<Consumer> {
        let unreadable = |_| Error::Settings("`url` must be a redis:// or rediss:// URL".into());
        let as_fields = Source { format: Some(Format::Jsonl), ..source.clone() };
        Ok(Consumer {
            reader: MessageReader::for_broker(if redis.field.is_some() { source } else { &as_fields }, actions)?,
            client: Client::open(secret(&redis.url, "url")?).map_err(unreadable)?,
            key: redis.key.clone(),
            group: redis.group.clone().unwrap_or(group),
            name: format!("{NAME}{:016x}", fastrand::u64(..)),
            field: redis.field.clone(),
            start: source.start,
        })
    }

    pub async fn run(&self, inlet: &Inlet) {
        inlet.insist(async || self.consume(inlet).await).await
    }

    async fn consume(&self, inlet: &Inlet) -> Result<()> {
        let patient =
            AsyncConnectionConfig::new().set_response_timeout(Some(TIMEOUT)).set_connection_timeout(Some(TIMEOUT));
        let redis = &mut self.client.get_multiplexed_async_connection_with_config(&patient).await?;
        let start = if self.start == Start::End { "$" } else { "0" };
        match cmd("XGROUP").arg(&["CREATE", &self.key, &self.group, start, "MKSTREAM"]).exec_async(redis).await {
            Err(error) if error.code() != Some("BUSYGROUP") => return Err(error.into()),
            _ => {}
        }
        loop {
            self.take_over(redis, inlet).await?;
            let began = Instant::now();
            while began.elapsed() < BLOCK {
                let mut read = cmd("XREADGROUP");
                read.arg(&["GROUP", &self.group, &self.name, "COUNT"]).arg(BATCH);
                read.arg("BLOCK").arg(BLOCK.as_millis() as u64).arg(&["STREAMS", &self.key, ">"]);
                let reply: Option<StreamReadReply> = read.query_async(redis).await?;
                for stream in reply.unwrap_or_default().keys {
                    self.store(&stream.ids, redis, inlet).await?;
                }
            }
        }
    }

    /// Stores what other consumers have read and left unacknowledged.
    async fn take_over(&self, redis: &mut MultiplexedConnection, inlet: &Inlet) -> Result<()> {
        let mut from = "0-0".to_owned();
        loop {
            let mut claim = cmd("XAUTOCLAIM");
            claim.arg(&[&self.key, &self.group, &self.name]).arg(ABANDONED.as_millis() as u64);
            let reply: StreamAutoClaimReply = claim.arg(&[&from, "COUNT"]).arg(BATCH).query_async(redis).await?;
            self.store(&reply.claimed, redis, inlet).await?;
            from = reply.next_stream_id;
            if from == "0-0" {
                break;
            }
        }
        let group: StreamInfoConsumersReply =
            cmd("XINFO").arg(&["CONSUMERS", &self.key, &self.group]).query_async(redis).await?;
        for other in group.consumers.iter().filter(|other| other.name.starts_with(NAME) && other.name != self.name) {
            if other.pending == 0 && other.idle as u128 > GONE.as_millis() {
                cmd("XGROUP").arg(&["DELCONSUMER", &self.key, &self.group, &other.name]).exec_async(redis).await?;
            }
        }
        Ok(())
    }

    async fn store(&self, entries: &[StreamId], redis: &mut MultiplexedConnection, inlet: &Inlet) -> Result<()> {
        if entries.is_empty() {
            return Ok(());
        }
        let texts: Vec<Cow<'_, [u8]>> = entries.iter().map(|entry| self.message(entry)).collect();
        let messages: Vec<&[u8]> = texts.iter().map(AsRef::as_ref).collect();
        let stream = identity(self.key.as_bytes(), &[]);
        let place = |at: &Record| {
            let id = &entries[at.message].id;
            // Unless the writer numbers its entries itself, an id starts with the time.
            let time = id.split('-').next().and_then(|millis| millis.parse().ok());
            let time = time.filter(|time| (1 << 40..1 << 42).contains(time));
            Place { identity: identity(id.as_bytes(), &[stream, at.bytes.start as u64]), origin: Origin::Message, time }
        };
        let name = |at: &Record| format!("entry {}", entries[at.message].id);
        inlet.store(&messages, self.reader.read(&messages)?, place, name).await;
        let ids = Vec::from_iter(entries.iter().map(|entry| &entry.id));
        Ok(cmd("XACK").arg(&[&self.key, &self.group]).arg(ids).exec_async(redis).await?)
    }

    /// The field that holds the message, or else all of them as a JSON object.
    fn message<'a>(&self, entry: &'a StreamId) -> Cow<'a, [u8]> {
        let bytes = |value: &'a Value| if let Value::BulkString(bytes) = value { &bytes[..] } else { &[] };
        let lone = entry.map.values().next().map(bytes).filter(|text| entry.map.len() == 1 && text.starts_with(b"{"));
        if let Some(message) = self.field.as_ref().and_then(|field| entry.map.get(field)).map(bytes).or(lone) {
            return message.into();
        }
        // Bytes that are not UTF-8 are left as they are, for the reader to refuse if it needs that field.
        let mut object = vec![b'{'];
        for (i, (name, value)) in BTreeMap::from_iter(&entry.map).into_iter().enumerate() {
            object.extend((i > 0).then_some(b','));
            quote(name.as_bytes(), &mut object);
            object.push(b':');
            quote(bytes(value), &mut object);
        }
        object.push(b'}');
        object.into()
    }
}

fn quote(text: &[u8], json: &mut Vec<u8>) {
    json.push(b'"');
    for &byte in text {
        match byte {
            b'"' | b'\\' | ..b' ' => json.extend(format!("\\u{byte:04x}").bytes()),
            _ => json.push(byte),
        }
    }
    json.push(b'"');
}
