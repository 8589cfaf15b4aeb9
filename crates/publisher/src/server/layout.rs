//! Finding the primaries, and holding one multiplexed connection to each.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicI64};
use std::time::Duration;

use recoflow_data::time;
use redis::aio::MultiplexedConnection;
use redis::{AsyncConnectionConfig, ErrorKind, Pipeline, RedisError, RedisResult, Value, from_redis_value};
use tokio::sync::OnceCell;

use super::address::Address;
use crate::key::SLOTS;

const CONNECT_LIMIT: Duration = Duration::from_secs(5);

/// After this many milliseconds without a call, the server may have closed a connection unnoticed.
const IDLE: i64 = 200;

pub(super) struct Node {
    pub host: String,
    connection: OnceCell<MultiplexedConnection>,
    last_used: AtomicI64,
    /// A later layout must connect afresh.
    pub is_broken: AtomicBool,
}

/// A plain server is a cluster of one.
pub(super) struct Layout {
    /// In the order of their slots.
    pub nodes: Vec<Arc<Node>>,
    /// The node of each slot. Empty unless the server is part of a cluster.
    pub owners: Vec<u16>,
    pub is_stale: AtomicBool,
}

async fn connect(address: &Address, host: &str, is_sentinel: bool) -> RedisResult<MultiplexedConnection> {
    // Each call has a limit of its own.
    let config = AsyncConnectionConfig::new().set_connection_timeout(Some(CONNECT_LIMIT)).set_response_timeout(None);
    address.client(host, is_sentinel)?.get_multiplexed_async_connection_with_config(&config).await
}

fn joined(host: &str, port: u16) -> String {
    if host.contains(':') { format!("[{host}]:{port}") } else { format!("{host}:{port}") }
}

impl Node {
    pub fn new(host: String) -> Node {
        Node { host, connection: OnceCell::new(), last_used: AtomicI64::new(0), is_broken: AtomicBool::new(false) }
    }

    /// A connection. With `must_be_open`, one that has been idle is tried first.
    pub async fn connection(&self, address: &Address, must_be_open: bool) -> RedisResult<MultiplexedConnection> {
        let connecting = || Box::pin(connect(address, &self.host, false));
        let mut connection = self.connection.get_or_try_init(connecting).await?.clone();
        if must_be_open {
            let now = time::now();
            if now - self.last_used.load(Relaxed) > IDLE {
                connection.send_packed_command(&redis::cmd("PING")).await?;
            }
            self.last_used.store(now, Relaxed);
        }
        Ok(connection)
    }

    /// A command that the server refuses has its error as its value.
    pub async fn send(mut connection: MultiplexedConnection, commands: &Pipeline) -> RedisResult<Vec<Value>> {
        match commands.cmd_iter().next() {
            Some(only) if commands.len() == 1 => connection.send_packed_command(only).await.map(|value| vec![value]),
            _ => connection.send_packed_commands(commands, 0, commands.len()).await,
        }
    }
}

impl Layout {
    /// Asks all hosts at once, so that one which hangs holds nothing up. Sound connections of `earlier` are kept.
    pub async fn discover(address: &Address, earlier: Option<&Layout>) -> RedisResult<Layout> {
        let known = earlier.map_or(&[][..], |layout| &layout.nodes);
        let node = |host: String| {
            let sound = known.iter().find(|node| node.host == host && !node.is_broken.load(Relaxed));
            sound.cloned().unwrap_or_else(|| Arc::new(Node::new(host)))
        };
        let mut hosts = address.hosts.clone();
        if earlier.is_some_and(|layout| !layout.owners.is_empty()) {
            hosts.extend(known.iter().map(|node| node.host.clone()).filter(|host| !address.hosts.contains(host)));
        }
        let ask = async |host: String| match &address.service {
            Some(service) => Layout::from_sentinel(address, &host, service).await,
            None => Layout::from_node(address, node(host), &node).await,
        };
        futures_util::future::select_ok(hosts.into_iter().map(|host| Box::pin(ask(host)))).await.map(|first| first.0)
    }

    fn of_one(node: Arc<Node>) -> Layout {
        Layout { nodes: vec![node], owners: Vec::new(), is_stale: AtomicBool::new(false) }
    }

    async fn from_sentinel(address: &Address, host: &str, service: &str) -> RedisResult<Layout> {
        let mut sentinel = connect(address, host, true).await?;
        let primary: Option<(String, u16)> =
            redis::cmd("SENTINEL").arg("get-master-addr-by-name").arg(service).query_async(&mut sentinel).await?;
        let (host, port) = primary.ok_or((ErrorKind::InvalidClientConfig, "the sentinels know no such primary"))?;
        Ok(Layout::of_one(Arc::new(Node::new(joined(&host, port)))))
    }

    async fn from_node(
        address: &Address,
        asked: Arc<Node>,
        node: &(dyn Fn(String) -> Arc<Node> + Sync),
    ) -> RedisResult<Layout> {
        let slots = redis::cmd("CLUSTER").arg("SLOTS").clone();
        let answer = async { asked.connection(address, false).await?.send_packed_command(&slots).await }.await;
        let ranges = match answer.inspect_err(|_| asked.is_broken.store(true, Relaxed))? {
            Value::Array(ranges) => ranges,
            Value::ServerError(error) if !matches!(error.code(), "ERR" | "NOPERM") => return Err(error.into()),
            _ => return Ok(Layout::of_one(asked)),
        };
        let garbled = || RedisError::from((ErrorKind::Parse, "its reply to CLUSTER SLOTS is garbled"));
        let mut primaries = Vec::new();
        for range in ranges {
            let range: Vec<Value> = from_redis_value(range)?;
            let [Value::Int(first), Value::Int(last), Value::Array(primary), ..] = &range[..] else {
                return Err(garbled());
            };
            let [host, Value::Int(port), ..] = &primary[..] else { return Err(garbled()) };
            let host = match from_redis_value::<Option<String>>(host.clone())?.filter(|host| host.len() > 1) {
                Some(host) => joined(&host, *port as u16),
                // A node that does not know the name means the host that was asked.
                None => format!("{}:{port}", asked.host.rsplit_once(':').map_or(&*asked.host, |(host, _)| host)),
            };
            primaries.push((*first as usize, *last as usize, host));
        }
        primaries.sort();
        let mut layout = Layout { nodes: Vec::new(), owners: vec![0; SLOTS], is_stale: AtomicBool::new(false) };
        for (first, last, host) in primaries {
            let owner = layout.nodes.iter().position(|node| node.host == host).unwrap_or(layout.nodes.len());
            if owner == layout.nodes.len() {
                layout.nodes.push(if host == asked.host { Arc::clone(&asked) } else { node(host) });
            }
            layout.owners.get_mut(first..=last).ok_or_else(garbled)?.fill(owner as u16);
        }
        if layout.nodes.is_empty() { Err((ErrorKind::Io, "the cluster has no slots yet").into()) } else { Ok(layout) }
    }
}
