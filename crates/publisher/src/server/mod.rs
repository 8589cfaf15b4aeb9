//! The store on Redis or Valkey: one server, a primary that sentinels name, or a cluster.

mod address;
mod commands;
mod health;
mod layout;
mod router;

use std::sync::{Arc, Mutex};

use recoflow_data::lock;
use redis::{Cmd, FromRedisValue, RedisError, Value};
use tokio::runtime::{Handle, Id};

use self::address::Address;
use self::commands::COMMAND_KEYS;
pub(crate) use self::health::Memory;
use self::router::{Command, Router, Target};
use crate::key::slot_of;
use crate::store::Cursor;
use crate::{Batch, Error, Key, Op, Patience, Reply, Result, TemplateKind, wait};

/// Keys that one `SCAN` looks at.
const SCAN_KEYS: usize = 1000;

pub(crate) struct Server {
    address: Arc<Address>,
    description: String,
    /// Each runtime drives connections of its own, so that no call waits for another runtime's threads.
    routers: Mutex<Vec<(Id, Arc<Router>)>>,
    is_cluster: bool,
}

impl Server {
    /// Connects at once, so that a job fails before its work and not after.
    pub fn open(url: &str) -> Result<Server> {
        let address = Arc::new(Address::parse(url)?);
        let mut server =
            Server { description: address.describe(), address, routers: Mutex::default(), is_cluster: false };
        server.is_cluster = wait(async {
            server.ask::<()>(0, redis::cmd("PING"), Patience { retries: 1, ..Patience::LONG }).await?;
            Ok::<_, Error>(server.router().known().is_some_and(|layout| !layout.owners.is_empty()))
        })?;
        Ok(server)
    }

    pub fn describe(&self) -> String {
        self.description.clone()
    }

    fn router(&self) -> Arc<Router> {
        let (runtime, mut routers) = (Handle::current().id(), lock(&self.routers));
        let found = routers.iter().position(|(id, _)| *id == runtime).unwrap_or_else(|| {
            routers.push((runtime, Arc::new(Router::new(Arc::clone(&self.address)))));
            routers.len() - 1
        });
        Arc::clone(&routers[found].1)
    }

    fn failure(&self, cause: impl Into<RedisError>) -> Error {
        let cause: RedisError = cause.into();
        let cause = match cause.code() {
            _ if cause.is_timeout() => "it does not answer".to_owned(),
            Some(code) => format!("{code} {}", cause.detail().unwrap_or_default()),
            None => cause.to_string(),
        };
        Error::Store { store: self.describe(), cause }
    }

    async fn send(&self, commands: Vec<Command>, patience: Patience) -> Result<Vec<Value>> {
        self.router().send(commands, patience).await.map_err(|cause| self.failure(cause))
    }

    fn target(&self, key: &str) -> Target {
        if self.is_cluster { Target::Slot(slot_of(key)) } else { Target::Node(0) }
    }

    /// Asks one primary something that changes nothing.
    async fn ask<T: FromRedisValue>(&self, node: usize, words: Cmd, patience: Patience) -> Result<T> {
        let mut values =
            self.send(vec![Command { words, target: Target::Node(node), is_repeatable: true }], patience).await?;
        redis::from_redis_value(values.swap_remove(0)).map_err(|cause| self.failure(cause))
    }

    /// How many primaries the last call found.
    fn primaries(&self) -> usize {
        self.router().known().map_or(1, |layout| layout.nodes.len())
    }

    pub async fn run(&self, ops: Vec<Op>, patience: Patience) -> Result<Vec<Reply>> {
        let command = |run: &[Op]| Command {
            words: commands::encode(run),
            target: self.target(run[0].key().as_str()),
            is_repeatable: run[0].is_repeatable(),
        };
        let values = self.send(commands::runs(&ops, self.is_cluster).map(command).collect(), patience).await?;
        let mut replies = Vec::with_capacity(ops.len());
        for (run, value) in commands::runs(&ops, self.is_cluster).zip(values) {
            commands::decode(run, value, &mut replies).map_err(|cause| self.failure(cause))?;
        }
        Ok(replies)
    }

    fn command_keys(&self) -> usize {
        if self.is_cluster { 1 } else { COMMAND_KEYS }
    }

    /// Sets a key for each id of a batch, without the copies that operations would take. The call outlives the batch.
    pub fn put(
        self: Arc<Self>,
        scope: &str,
        batch: &Batch,
        patience: Patience,
    ) -> impl Future<Output = Result<()>> + use<> {
        let (entries, mut key) = (Vec::from_iter(batch.iter()), scope.to_owned());
        let command = |entries: &[(&str, &[u8])]| {
            let bytes: usize = entries.iter().map(|(id, value)| scope.len() + id.len() + value.len()).sum();
            let mut words = Cmd::with_capacity(1 + 2 * entries.len(), 4 + bytes);
            words.arg("MSET");
            for (id, value) in entries {
                key.replace_range(scope.len().., id);
                words.arg(&key).arg(*value);
            }
            Command { words, target: self.target(&key), is_repeatable: true }
        };
        let commands = entries.chunks(self.command_keys()).map(command).collect();
        async move { self.send(commands, patience).await.map(drop) }
    }

    /// Replaces each key, in one atomic step, by a list or sorted set of its items.
    pub async fn replace(&self, lists: &[(Key, Vec<String>)], kind: TemplateKind, patience: Patience) -> Result<()> {
        let command = |(key, items): &(Key, Vec<String>)| Command {
            words: commands::replace(key, items, kind),
            target: self.target(key.as_str()),
            is_repeatable: true,
        };
        self.send(lists.iter().map(command).collect(), patience).await.map(drop)
    }

    pub async fn count(&self, keys: &[Key], patience: Patience) -> Result<usize> {
        let command = |keys: &[Key]| {
            let mut words = redis::cmd("EXISTS");
            keys.iter().for_each(|key| _ = words.arg(key.as_str()));
            Command { words, target: self.target(keys[0].as_str()), is_repeatable: true }
        };
        let commands = keys.chunks(self.command_keys()).map(command).collect();
        let counts = self.send(commands, patience).await?;
        Ok(counts.iter().map(|count| if let Value::Int(count) = count { *count as usize } else { 0 }).sum())
    }

    pub async fn scan(&self, start: &str, cursor: &mut Cursor, patience: Patience) -> Result<Vec<Key>> {
        let pattern: String = start.chars().flat_map(|c| ['\\', c]).chain(['*']).collect();
        let mut words = redis::cmd("SCAN");
        let at = if cursor.at.is_empty() { b"0" } else { &cursor.at[..] };
        words.arg(at).arg("MATCH").arg(pattern).arg("COUNT").arg(SCAN_KEYS);
        let (next, keys): (Vec<u8>, Vec<Value>) = self.ask(cursor.node, words, patience).await?;
        cursor.node += usize::from(next == b"0");
        (cursor.at, cursor.is_done) = (next, cursor.node >= self.primaries());
        let key = |value| if let Value::BulkString(bytes) = value { String::from_utf8(bytes).ok() } else { None };
        Ok(keys.into_iter().filter_map(key).map(Key::whole).collect())
    }
}
