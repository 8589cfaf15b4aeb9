//! The store on one Redis server.

use std::sync::Mutex;
use std::time::Duration;

use recoflow_data::{Ids, lock};
use redis::{Client, Connection, FromRedisValue, RedisError};

use crate::{Error, Key, Result, Store};

const CONNECT_LIMIT: Duration = Duration::from_secs(5);
const CALL_LIMIT: Duration = Duration::from_secs(20);

/// Keys in one command. The server serves readers between commands.
const COMMAND_KEYS: usize = 200;

const COMPARE_AND_SET: &str = "if redis.call('GET', KEYS[1]) ~= (ARGV[2] or false) then return 0 end \
                               redis.call('SET', KEYS[1], ARGV[1]) return 1";

pub struct RedisStore {
    client: Client,
    /// Connections that no call is using.
    idle: Mutex<Vec<Connection>>,
}

impl RedisStore {
    /// Connects at once, so that a job fails before its work and not after.
    pub fn open(url: &str) -> Result<RedisStore> {
        let invalid =
            |e: RedisError| Error::Settings(format!("the store's URL should be like redis://host:6379/0 ({e})"));
        let store = RedisStore { client: Client::open(url).map_err(invalid)?, idle: Mutex::default() };
        store.call::<()>(redis::pipe().cmd("PING"))?;
        Ok(store)
    }

    fn connect(&self) -> Result<Connection, RedisError> {
        let connection = self.client.get_connection_with_timeout(CONNECT_LIMIT)?;
        connection.set_read_timeout(Some(CALL_LIMIT))?;
        connection.set_write_timeout(Some(CALL_LIMIT))?;
        Ok(connection)
    }

    /// Runs commands that do no harm if they run twice.
    fn call<T: FromRedisValue>(&self, commands: &redis::Pipeline) -> Result<T> {
        let run =
            |mut connection: Connection| commands.query(&mut connection).inspect(|_| lock(&self.idle).push(connection));
        let idle = lock(&self.idle).pop();
        match idle.map(run) {
            // The server may have closed the connection while a model trained.
            Some(Err(cause)) if cause.is_connection_dropped() => self.connect().and_then(run),
            Some(outcome) => outcome,
            None => self.connect().and_then(run),
        }
        .map_err(|cause| self.failure(cause))
    }

    fn failure(&self, cause: RedisError) -> Error {
        let cause = match cause.clone().into_server_errors().as_deref() {
            _ if cause.is_timeout() => "it does not answer".to_owned(),
            // Every command of a pipeline tends to fail in the same way.
            Some([(_, first), ..]) => format!("{} {}", first.code(), first.details().unwrap_or_default()),
            _ => cause.to_string(),
        };
        Error::Store { store: self.describe(), cause }
    }

    /// One `command` for every few names, with each key followed by its value if there are values.
    fn for_keys(command: &str, scope: &str, names: &Ids, values: Option<&Ids>) -> redis::Pipeline {
        let (mut commands, mut key) = (redis::pipe(), scope.to_owned());
        for (i, name) in names.iter().enumerate() {
            if i % COMMAND_KEYS == 0 {
                commands.cmd(command);
            }
            key.replace_range(scope.len().., name);
            commands.arg(&key).arg(values.map(|values| values.get(i)));
        }
        commands
    }
}

impl Store for RedisStore {
    fn describe(&self) -> String {
        format!("Redis at {}", self.client.get_connection_info().addr())
    }

    fn get(&self, key: Key<'_>) -> Result<Option<String>> {
        self.call(redis::pipe().cmd("GET").arg([key.scope, key.name].concat())).map(|(value,)| value)
    }

    fn put(&self, scope: &str, names: &Ids, values: &Ids) -> Result<()> {
        if names.is_empty() { Ok(()) } else { self.call(&RedisStore::for_keys("MSET", scope, names, Some(values))) }
    }

    fn count(&self, scope: &str, names: &Ids) -> Result<usize> {
        if names.is_empty() {
            return Ok(0);
        }
        Ok(self.call::<Vec<usize>>(&RedisStore::for_keys("EXISTS", scope, names, None))?.iter().sum())
    }

    fn compare_and_set(&self, key: Key<'_>, expected: Option<&str>, value: &str) -> Result<bool> {
        let mut command = redis::cmd("EVAL");
        command.arg(COMPARE_AND_SET).arg(1).arg([key.scope, key.name].concat()).arg(value).arg(expected);
        // Never sent twice, since the second try would misreport a first that was applied.
        let idle = lock(&self.idle).pop();
        let mut connection = idle.map_or_else(|| self.connect(), Ok).map_err(|cause| self.failure(cause))?;
        command
            .query(&mut connection)
            .inspect(|_| lock(&self.idle).push(connection))
            .map_err(|cause| self.failure(cause))
    }

    fn delete_where(&self, start: &str, doomed: &dyn Fn(&[u8]) -> bool) -> Result<()> {
        let pattern: String = start.chars().flat_map(|c| ['\\', c]).chain(['*']).collect();
        let mut cursor = 0u64;
        loop {
            let scan = redis::pipe().cmd("SCAN").arg(cursor).arg("MATCH").arg(&pattern).arg("COUNT").arg(1000).clone();
            let ((next, mut keys),): ((u64, Vec<Vec<u8>>),) = self.call(&scan)?;
            keys.retain(|key| key.strip_prefix(start.as_bytes()).is_some_and(doomed));
            if !keys.is_empty() {
                self.call::<()>(redis::pipe().cmd("UNLINK").arg(keys))?;
            }
            if next == 0 {
                return Ok(());
            }
            cursor = next;
        }
    }
}
